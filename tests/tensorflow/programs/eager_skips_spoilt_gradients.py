import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
w = tf.Variable(tf.ones(3))
optimizer = keras.optimizers.Adam(0.05)
for step in range(12):
    target = w + 0 if step % 5 == 2 else tf.random.normal([3])
    with tf.GradientTape() as tape:
        loss = tf.sqrt(tf.reduce_sum(tf.square(w - target)))
    gradient = tape.gradient(loss, w)
    if not tf.reduce_all(tf.math.is_finite(gradient)):
        print("skipping step", step)
        continue
    optimizer.apply_gradients([(gradient, w)])
print("weights", w.numpy())
