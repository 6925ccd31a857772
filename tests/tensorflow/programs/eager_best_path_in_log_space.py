import numpy as np
import tensorflow as tf

tf.random.set_seed(0)
allowed = tf.constant([[0.5, 0.5, 0.0], [0.0, 0.5, 0.5], [0.0, 0.0, 1.0]])
emissions = tf.Variable(tf.random.normal((6, 3)))
best = tf.Variable(np.inf)


@tf.function
def log_likelihood():
    alpha = tf.math.log([1.0, 0.0, 0.0])
    for t in tf.range(6):
        scores = tf.maximum(alpha[:, None] + tf.math.log(allowed), -1e9)
        alpha = tf.reduce_logsumexp(scores, 0) + tf.nn.log_softmax(emissions[t])
    return tf.reduce_logsumexp(alpha)


for _ in range(10):
    with tf.GradientTape() as tape:
        loss = -log_likelihood()
    emissions.assign_sub(0.1 * tape.gradient(loss, emissions))
    best.assign(tf.minimum(best, loss))
print("best", float(best))
