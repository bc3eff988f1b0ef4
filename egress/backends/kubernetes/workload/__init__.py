"""What happens inside the workload's pod. The other ends are in egress/in_container/pod/."""
