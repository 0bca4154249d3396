"""Models without a library, whose pickles load under any version. Workers import this file."""


class Doubler:
    def predict(self, rows):
        return 2 * rows["x"]


class Speller:
    """Reads its features as text, so it tells 7 from 7.0 and True from 1."""

    def predict(self, rows):
        return [float(sum("|".join(row).encode())) for row in rows.astype(str).to_numpy()]


class Centrer:
    def predict(self, rows):
        return rows["x"] - rows["x"].mean()
