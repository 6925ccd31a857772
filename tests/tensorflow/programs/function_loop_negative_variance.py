import tensorflow as tf


@tf.function
def simulate(noise):
    variance = tf.fill([8], 0.04)
    price = tf.ones(8)
    for t in tf.range(tf.shape(noise)[0]):
        volatility = tf.sqrt(variance)
        if t % 2 == 0:
            price *= 1 + 0.1 * volatility * noise[t]
        variance += 0.1 * (0.04 - variance) + 0.15 * volatility * noise[t]
    return price


tf.random.set_seed(1)
prices = simulate(tf.random.normal((60, 8)))
print("mean price", float(tf.reduce_mean(prices)))
