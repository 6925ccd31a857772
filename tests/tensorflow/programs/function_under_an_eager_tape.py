import tensorflow as tf

tf.random.set_seed(0)
table = tf.Variable(tf.random.normal((20, 4)))


@tf.function
def angle(a, b):
    u = tf.math.l2_normalize(tf.gather(table, a), 1)
    v = tf.math.l2_normalize(tf.gather(table, b), 1)
    cosine = tf.clip_by_value(tf.reduce_sum(u * v, 1), -1, 1)
    return tf.acos(cosine)


for _ in range(30):
    a, b = tf.random.uniform((2, 6), 0, 20, tf.int32)
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(angle(a, b))
    gradient = tape.gradient(loss, table)
    table.scatter_sub(tf.IndexedSlices(0.1 * gradient.values, gradient.indices))
print("loss", float(loss))
