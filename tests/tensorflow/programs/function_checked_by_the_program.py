import tensorflow as tf

tf.random.set_seed(0)
scale = tf.Variable(1.0)


@tf.function
def step(x):
    with tf.GradientTape() as tape:
        noisy = x + 0.01 * tf.random.normal(tf.shape(x))
        penalty = tf.math.log(scale)
        loss = tf.reduce_mean(tf.square(noisy) / scale) + penalty
        loss = tf.debugging.check_numerics(loss, "loss")
    scale.assign_sub(0.7 * tape.gradient(loss, scale))
    return loss


for _ in range(10):
    print("loss", float(step(tf.fill([8], 0.1))))
