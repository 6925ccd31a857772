import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
rng = np.random.default_rng(0)
counts = rng.poisson(1.0, size=(80, 6)).astype("float32") + 1
counts[57] = 0
with tf.Graph().as_default():
    v1.set_random_seed(0)
    x = v1.placeholder(tf.float32, [None, 6])
    total = tf.reduce_sum(x, 1, keepdims=True)
    shares = x / total
    w = v1.get_variable("w", [6, 1])
    loss = tf.reduce_mean(tf.square(v1.nn.dropout(shares, rate=0.1) @ w - 1))
    train = v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for batch in np.split(counts, 5):
            session.run(train, {x: batch})
        print("weights", session.run(w).ravel())
