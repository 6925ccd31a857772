import io

import pytest
import tensorflow as tf

v1 = tf.compat.v1


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as session:
        yield session


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def variable(request):
    """Makes variables of either kind."""
    return lambda value, name: v1.Variable(value, name=name, use_resource=request.param)


@pytest.fixture(params=["v1", "v2"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == "v1" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


@pytest.fixture
def type_in(monkeypatch):
    """Pipes commands to the debugger."""
    return lambda *lines: monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
