import tensorflow as tf

tf.random.set_seed(0)
x = tf.random.normal((64, 3)) * 3
counts = tf.cast(tf.random.uniform((64, 1), 0, 200, tf.int32), tf.float32)
w = tf.Variable(tf.zeros((3, 1)))


@tf.function(jit_compile=True)
def step():
    with tf.GradientTape() as tape:
        log_rate = x @ w
        rate = tf.exp(log_rate)
        loss = tf.reduce_mean(rate - counts * log_rate)
    w.assign_sub(0.1 * tape.gradient(loss, w))
    return loss


for _ in range(20):
    loss = step()
print("loss", float(loss))
