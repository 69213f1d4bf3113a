"""Size limits. Input past one is refused before any work is done, with the way out."""

from typing import NamedTuple


class Limit(NamedTuple):
    what: str
    most: int
    way_out: str

    def check(self, size: int) -> None:
        if size > self.most:
            raise ValueError(f"{self.what} is {size:,}, over the limit of {self.most:,}; {self.way_out}")


OBSERVATION_WIDTH = Limit(
    "the observation width",
    512,
    "for images and other wide observations use NeuralLaplacianBasis (--basis neural), "
    "or wrap the environment to give a short state vector",
)
LANDMARKS = Limit("num_landmarks", 4_000_000, "use fewer landmarks")
DENSE_NODES = Limit(
    "the size of a dense graph (full, transition or directed edges; wavelets; or a near-complete spectrum)",
    8_192,
    "lower num_landmarks, or use edges='knn' with an undirected operator and fewer features",
)
EDGES = Limit("the graph's neighbour table", 200_000_000, "lower radius, num_neighbors or num_landmarks")
EIGENVECTORS = Limit("landmarks × features", 250_000_000, "lower num_features or num_landmarks")
FEATURES = Limit("the number of features", 8_192, "lower the basis's size or order")
EXACT_WEIGHTS = Limit("features × actions", 12_000, "use solver='damped', fewer features or fewer actions")
WEIGHTS = Limit("features × actions", 65_536, "use fewer features, or fewer actions (--action_bins)")
ACTIONS = Limit("the number of actions", 256, "lower action_bins (--action_bins), or control fewer action dimensions")
TABLE_CELLS = Limit(
    "the table's rows × columns", 1_000_000_000, "train on a part of it, or shard it over several machines"
)
FILE_BYTES = Limit("the file's size in bytes", 8 << 30, "convert it to Parquet, or train on a part of it")

# Logs pack by 3 to 30 times, and only a file of one repeated value by a thousand.
UNPACKED_BYTES, UNPACKED_RATIO, BYTES_PER_ROW = 128 << 20, 200, 64


def check_unpacked(size: int, packed: int, *, rows: int = 0) -> None:
    """Refuse ``packed`` bytes that would become far too many in memory, where each row has a cost of its own."""
    Limit(
        f"the memory that {packed:,} bytes of it would unpack to",
        max(UNPACKED_BYTES, UNPACKED_RATIO * packed),
        "if the file is sound, save it without compression, or load it yourself and pass the DataFrame or arrays",
    ).check(size + BYTES_PER_ROW * rows)
