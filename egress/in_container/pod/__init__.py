"""The programs in a workload's pod, in the order in which they start.

runtime      copies a small Python into the pod's volume, so that the user's image needs nothing
survey       in the user's image: keeps the files that mounts are about to hide
supervisor   process 1 of the workload's container: starts, signals and kills its processes
hold         process 1 of the relay's container: the kubelet ends the pod when this ends
relay        started by the host, and its only way in: streams, files and ports

The last two are in a container of their own, whose processes the workload cannot see.
"""
