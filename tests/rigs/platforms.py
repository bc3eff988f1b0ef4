"""Each place where Egress runs, by name."""

from tests.rigs.cluster import Cluster
from tests.rigs.engines import ENGINES, Engine

PLATFORMS = (*ENGINES, Cluster.name)


def open_platform(rig, name):
    return Cluster(rig) if name == Cluster.name else Engine(rig, name)
