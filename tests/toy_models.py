"""Models without a library, whose pickles load under any version. Workers import this file."""


class Doubler:
    def predict(self, rows):
        return 2 * rows["x"]
