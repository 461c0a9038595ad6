"""What both sides of a comparison share. The peers' Python imports this too, so it needs only NumPy."""

import os
import pickle
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolojax.runtime.cpu_affinity import list_usable_cores
from yolojax.timing import Timed

CORES = len(list_usable_cores())


class Bench(NamedTuple):
    data: Path
    scratch: Path
    peers: str
    on_gpu: bool

    def peer(self, function: str, **arguments: Any) -> Any:
        """Calls MODULE.FUNCTION of this folder in the peers' Python, which may reach no other host."""
        module, name = function.split(".")
        call, result = self.scratch / "call.pickle", self.scratch / "result.pickle"
        call.write_bytes(pickle.dumps(arguments))
        program = f"import pickle, sys, {module}; given = pickle.load(open(sys.argv[1], 'rb'))\n"
        program += f"with open(sys.argv[2], 'wb') as file: pickle.dump({module}.{name}(**given), file)"
        here = Path(__file__).parent.resolve()
        settings = {"PYTHONPATH": f"{here}{os.pathsep}{here.parent}", "OMP_NUM_THREADS": str(CORES)}
        settings |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(self.scratch)}
        command = [self.peers, "-c", program, call, result]
        done = subprocess.run(command, cwd=self.scratch, env=os.environ | settings, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr[-3000:])
        return pickle.loads(result.read_bytes())


def report(work: str, ours: Timed, peers: dict[str, Timed], images: int = 1) -> None:
    """Medians with quartiles. A ratio above 1 means that ours is faster than the fastest peer."""
    ratio = min((one.median for one in peers.values()), default=np.nan) / ours.median
    others = "".join(f"; {name} {one.shown(images)}" for name, one in peers.items())
    print(f"  {work}: ours {ours.shown(images)}{others}" + (f"; ratio {ratio:.2f}" if peers else ""), flush=True)
