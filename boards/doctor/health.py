"""Checks the power mode, the sensors and throttling."""

import math
import re
from collections.abc import Iterator

from edgepose.boards.doctor.finding import Finding
from edgepose.boards.sensors import Sensors, read_cpu_governor, read_power_mode
from edgepose.boards.system import describe_system
from edgepose.hardware import read_system_file

_COOLING_FIX = "fit a heat sink or a fan, and ventilate the case"
_FIXES = {
    "under-voltage": "use the official power supply (5 V 3 A for a Pi 4, 5 V 5 A for a Pi 5) and a short cable",
    "over-current": "use the supplied power adapter, or a capped mode in place of MAXN (`sudo nvpmodel -m N`)",
}


def _parse_power_limit_w(mode: str) -> float:
    match = re.search(r"(\d+)W", mode)
    return math.inf if "MAXN" in mode else int(match[1]) if match else 0


def _check_power_mode() -> Iterator[Finding]:
    mode = read_power_mode()
    modes = re.findall(r"^< *POWER_MODEL +ID=(\d+) +NAME=(\S+?) *>", read_system_file("etc/nvpmodel.conf", 2**18), re.M)
    mode_id, fastest_mode = max(modes, key=lambda entry: _parse_power_limit_w(entry[1]), default=("", ""))
    if mode and _parse_power_limit_w(fastest_mode) > _parse_power_limit_w(mode):
        yield Finding("warning", "power mode", f"{mode}; the fastest is {fastest_mode}", f"sudo nvpmodel -m {mode_id}")
    elif mode in ("low-power", "quiet", "cool"):
        yield Finding("warning", "power mode", mode, "echo performance | sudo tee /sys/firmware/acpi/platform_profile")
    else:
        yield Finding("ok", "power mode", mode) if mode else Finding("absent", "power mode", "the board reports none")
    # Under Intel's and AMD's own drivers, powersave is the usual governor and does raise the clock.
    driver = read_system_file("sys/devices/system/cpu/cpu0/cpufreq/scaling_driver")
    if read_cpu_governor() == "powersave" and driver not in ("intel_pstate", "amd-pstate-epp"):
        fix = "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor"
        yield Finding("warning", "power mode", "the powersave governor holds the CPU at its lowest clock", fix)


def check_health() -> Iterator[Finding]:
    """Yields findings for the system, the power mode, the sensors and each cause of throttling."""
    sensors = Sensors()
    system, reading = describe_system(sensors), sensors.read()
    yield Finding(
        "ok",
        "system",
        "; ".join(
            f"{key.replace('_', ' ')}: {system[key]}"
            for key in ("os", "cores", "instruction_set", "memory")
            if system[key]
        ),
    )
    yield from _check_power_mode()
    values = (
        ("temperature", reading.temperature_c, "C"),
        ("clock", reading.clock_mhz, "MHz"),
        ("power", reading.power_w, "W"),
    )
    if present := [f"{name} {value:.4g} {unit}" for name, value, unit in values if value is not None]:
        yield Finding("ok", "sensors", ", ".join(present))
    if absent := [name for name, value, _ in values if value is None and not (name == "power" and reading.energy_uj)]:
        fix = "for power: sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj"
        yield Finding("absent", "sensors", ", ".join(absent), fix if sensors.is_energy_permission_denied else None)
    causes = {
        **dict.fromkeys(sensors.read_throttling_since_boot(), "since boot"),
        **dict.fromkeys(reading.throttling or (), "now"),
    }
    # A Pi that lacks power also sets its general flags, and a fan would not help it.
    default_fix = _FIXES["under-voltage"] if "under-voltage" in causes else _COOLING_FIX
    for cause, when in causes.items():
        fix = default_fix if cause in ("throttled", "frequency cap") else _FIXES.get(cause, _COOLING_FIX)
        yield Finding("warning", "throttling", f"{cause}, {when}", fix)
    if not causes:
        has_sensor = reading.throttling is not None
        yield Finding("ok", "throttling", "none") if has_sensor else Finding("absent", "throttling", "no sensor")
