from .index import NeighborIndex as NeighborIndex
from .index import Neighbors as Neighbors
from .index import neighbor_outcomes as neighbor_outcomes
from .runtime import build_info as build_info
from .transformer import NeighborOutcomes as NeighborOutcomes
