import os
import re
import textwrap
from dataclasses import dataclass, field

import pytest
from jupyter_client.manager import start_new_kernel


@dataclass
class Output:
    number: int = 0
    messages: list = field(default_factory=list)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def shown(self, mime):
        bundles = self.of("display_data", "execute_result")
        return "\n".join(bundle["data"].get(mime, "") for bundle in bundles)

    @property
    def text(self):
        return self.shown("text/plain")

    @property
    def html(self):
        return self.shown("text/html")

    @property
    def printed(self):
        return "".join(content["text"] for content in self.of("stream"))

    @property
    def result(self):
        return next((content["data"]["text/plain"] for content in self.of("execute_result")), None)

    @property
    def error(self):
        lines = [line for content in self.of("error") for line in content["traceback"]]
        return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(lines))


class Kernel:
    def __init__(self, client, folder):
        self.client = client
        self.folder = folder

    def run(self, source, typed=None):
        """One cell. `typed` answers its requests for input."""
        output, answers = Output(), iter(typed or ())
        reply = self.client.execute_interactive(
            textwrap.dedent(source).strip("\n"),
            timeout=120,
            allow_stdin=typed is not None,
            stop_on_error=False,
            output_hook=output.messages.append,
            stdin_hook=lambda request: self.client.input(next(answers, "q")),
        )
        output.number, output.status = (reply["content"][k] for k in ("execution_count", "status"))
        return output


@pytest.fixture(scope="module")
def fresh_kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    homes = {name: str(folder / ".home") for name in ("IPYTHONDIR", "XDG_CONFIG_HOME")}
    manager, client = start_new_kernel(cwd=folder, env=os.environ | homes)
    yield Kernel(client, folder)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel(fresh_kernel):
    setup = "%load_ext tensorstep\nimport numpy as np, tensorstep as ts\nnp.seterr(all='ignore')"
    assert fresh_kernel.run(setup).status == "ok"
    return fresh_kernel
