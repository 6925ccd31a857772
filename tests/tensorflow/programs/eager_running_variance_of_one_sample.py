import keras
import tensorflow as tf

keras.utils.set_random_seed(0)


class Standardise(keras.layers.Layer):
    def build(self, shape):
        self.variance = self.add_weight(shape=shape[-1:], initializer="ones", trainable=False)

    def call(self, v, training=False):
        if training:
            count = tf.cast(tf.shape(v)[0], tf.float32)
            spread = tf.reduce_sum(tf.square(v - tf.reduce_mean(v, 0)), 0)
            unbiased = spread / (count - 1)
            self.variance.assign(0.9 * self.variance + 0.1 * unbiased)
            return v
        return v * tf.math.rsqrt(self.variance)


model = keras.Sequential([keras.Input((3,)), Standardise(), keras.layers.Dense(1)])
optimizer = keras.optimizers.SGD()
for x in tf.data.Dataset.from_tensor_slices(tf.random.normal((33, 3))).batch(8):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(x, training=True)))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
print("test", float(tf.reduce_mean(model(tf.ones((2, 3))))))
