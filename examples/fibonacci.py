"""A graph that adds up Fibonacci numbers, to step through with tfdbg's CLI wrapper."""

import tensorflow as tf

import tensorstep.tfdbg as tf_debug

v1 = tf.compat.v1


def fibonacci(length):
    """Each node is the sum of the two before it. The first two are fed."""
    nodes = [v1.placeholder(tf.int32, (), name=f"node_{number:02}") for number in (0, 1)]
    for number in range(2, length):
        nodes.append(tf.add(nodes[-2], nodes[-1], name=f"node_{number:02}"))
    return nodes


def main():
    with tf.Graph().as_default(), v1.Session() as session:
        nodes = fibonacci(10)
        session = tf_debug.LocalCLIDebugWrapperSession(session)
        print("The last number is", session.run(nodes[-1], {nodes[0]: 1, nodes[1]: 1}))


if __name__ == "__main__":
    main()
