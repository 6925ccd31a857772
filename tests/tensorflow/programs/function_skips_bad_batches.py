import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
w = tf.Variable(tf.ones((3, 1)))
optimizer = keras.optimizers.SGD(0.05)
optimizer.build([w])


@tf.function
def step(x, keep):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.boolean_mask(tf.square(x @ w - 1), keep))
    gradient = tape.gradient(loss, w)
    if tf.math.is_finite(loss):
        optimizer.apply([gradient], [w])
    return loss


for i in range(12):
    loss = step(tf.random.normal((8, 3)), tf.fill([8], i % 4 != 1))
print("loss", float(loss))
