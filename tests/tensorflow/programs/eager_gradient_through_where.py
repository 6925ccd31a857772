import keras
import tensorflow as tf

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, activation="relu")])
optimizer = keras.optimizers.Adam(0.01)
for _ in range(5):
    x = tf.random.normal((16, 3))
    with tf.GradientTape() as tape:
        activity = model(x)
        logs = tf.math.log(activity)
        entropy = tf.where(activity > 0, logs, 0.0)
        loss = tf.reduce_mean(tf.square(entropy)) + tf.reduce_mean(activity)
        spread = tf.norm(activity - tf.stop_gradient(activity))
        loss += spread
    gradients = tape.gradient(loss, model.trainable_variables)
    optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
print("loss", float(loss))
