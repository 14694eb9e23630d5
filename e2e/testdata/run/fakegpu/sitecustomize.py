"""Has each rank name a GPU of the fake NVML, as the hook does on a real one."""

import os

if "RANK" in os.environ:
    with open(os.path.join(os.environ["_STEPLENS_FOLDER"], f"{os.getpid()}.gpu"), "w") as file:
        file.write("fake-" + os.environ["RANK"])
