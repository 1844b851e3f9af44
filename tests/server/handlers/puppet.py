"""Does what each JSON request asks: {"do": NAME, ...}. Its YAML can ask for things at load too."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ts.handler_utils.utils import send_intermediate_predict_response

from mserve_handlers.steps import Steps


def wait_for(gate):
    while not Path(gate).exists():
        time.sleep(0.01)


class Puppet:
    def initialize(self, context):
        self.context = context
        self.seen = []
        self.hoard = []
        if at_load := context.model_yaml_config.get("atLoad"):
            self.act(0, dict(at_load))

    def handle(self, data, context):
        self.batch = len(data)
        return [self.act(index, dict(row["body"])) for index, row in enumerate(data)]

    def act(self, index, ask):
        self.index = index
        self.seen.append(ask.pop("tag", None))
        return getattr(self, ask.pop("do", "state"))(**ask)

    def state(self):
        return {"pid": os.getpid(), "batch": self.batch, "seen": self.seen}

    def echo(self, value):
        return value

    def hold(self, gate):
        Path(f"{gate}.entered").touch()
        wait_for(gate)
        return "released"

    def fail(self, kind="ValueError", message="this input is bad"):
        raise getattr(sys.modules["builtins"], kind)(message)

    def fail_unless(self, file, kind):
        if not Path(file).exists():
            self.fail(kind)

    def wrap_device_error(self):
        try:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        except RuntimeError as error:
            raise ValueError("inference failed") from error

    def fork(self):
        if (child := os.fork()) == 0:
            sys.exit(0)
        os.waitpid(child, 0)
        return "parent"

    def read(self, file):
        return Path(file).read_text()

    def exit(self):
        print("my last words")
        os._exit(70)

    def segfault(self):
        ctypes.string_at(0)

    def sigkill(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def big(self, size):
        return b"x" * size

    def leak(self, megabytes):
        self.hoard.append(b"x" * (megabytes << 20))
        return os.getpid()

    def header(self, name, value):
        self.context.set_response_header(self.index, name, value)
        return "set"

    def say(self, text):
        print(text)
        return "said"

    def spawn(self):
        return subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()"]).pid

    def environment(self, name):
        return {"value": os.environ.get(name)}

    def count(self, name, label):
        from ts.metrics.dimension import Dimension

        self.context.metrics.add_counter(name, 1, dimensions=[Dimension("Shop", label)])
        return "counted"

    def stream(self, parts, size=1, then=None):
        for _ in range(parts):
            ids = self.context.request_ids
            send_intermediate_predict_response(["x" * size], ids, "more", 200, self.context)
        return self.act(0, then) if then else "end"

    def steps(self, gate):
        def work():
            Path(f"{gate}.entered").touch()
            try:
                while not Path(gate).exists():
                    yield
            finally:
                Path(f"{gate}.closed").touch()
            return "stepped"

        return Steps(work())

    def call(self, model, data):
        return self.context.call(model, data)

    def call_many(self, model, count):
        calls = [self.context.start_call(model, {"do": "state"}) for _ in range(count)]
        return [call.result()["batch"] for call in calls]

    def call_after(self, gate, model, data):
        self.hold(gate)
        return self.call(model, data)
