"""Lets nova-scheduler ask Berth where to put a VM. It carries facts and holds no policy."""

from nova_berth.scheduler import BerthFilter, BerthWeigher

__all__ = ["BerthFilter", "BerthWeigher"]
