"""A model that writes down what is done to it. Workers import it, so it stands alone."""

import os

from threadpoolctl import threadpool_info


class Witness:
    def __init__(self, log):
        self.log = str(log)

    def _note(self, event, *facts):
        with open(self.log, "a") as log:
            log.write(" ".join(map(str, [event, os.getpid(), *facts])) + "\n")

    def __setstate__(self, state):
        self.__dict__.update(state)
        self._note("load")

    def predict(self, rows):
        self._note("predict", len(rows), max(pool["num_threads"] for pool in threadpool_info()))
        return 0 * rows["x"]
