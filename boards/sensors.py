"""Temperature, clock, power and throttling, from sysfs and vendor tools. A missing sensor reads None, never 0."""

import re
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from edgepose.hardware import get_system_root, read_system_file

# The bits of `vcgencmd get_throttled`, from bit 0 for now and from bit 16 for since boot.
PI_FLAGS = ("under-voltage", "frequency cap", "throttled", "soft temperature limit")
# Leaves out zones such as acpitz and PMIC-Die, which are far from the processor or constant.
PROCESSOR_ZONE = re.compile("cpu|gpu|soc|core|pkg|^tj", re.IGNORECASE)
# The AGX Orin has no total rail. Its memory rail is fed from VIN_SYS_5V0, so adding that would count it twice.
AGX_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0")
JETPACK_BY_L4T = {32: 4, 35: 5, 36: 6, 38: 7, 39: "7.2"}


@dataclass(frozen=True)
class SensorReading:
    """One sample of every sensor."""

    time_s: float
    temperature_c: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    throttling: tuple[str, ...] | None = None  # the causes at this moment
    events: dict[str, float] = field(default_factory=dict)  # cause -> event count since boot
    energy_uj: tuple[tuple[float, float], ...] = ()  # each counter, and the value at which it wraps


@dataclass(frozen=True)
class SensorSummary:
    """Sensor readings aggregated over a measurement."""

    temperature_c: float | None  # maximum
    clock_mhz: float | None  # mean
    power_w: float | None  # mean
    throttling: tuple[str, ...] | None  # every cause seen


def _read_command_output(*command: str) -> str:
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=5, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return process.stdout if process.returncode == 0 else ""


def _read_number(path: Path) -> float | None:
    text = read_system_file(path)
    return float(text) if re.fullmatch(r"-?\d+", text) else None


def _read_numbers(paths: Iterable[Path]) -> list[float]:
    return [value for path in paths if (value := _read_number(path)) is not None]


def _glob_system_files(pattern: str) -> list[Path]:
    return sorted(get_system_root().absolute().glob(pattern))


def _find_hwmon_directories(*names: str) -> list[Path]:
    return [
        name.parent for name in _glob_system_files("sys/class/hwmon/hwmon*/name") if read_system_file(name) in names
    ]


def _read_pi_throttle_bits() -> int | None:
    match = re.search(r"throttled=(0x[0-9a-f]+)", _read_command_output("vcgencmd", "get_throttled"))
    return int(match[1], 16) if match else None


def _decode_pi_throttle_bits(bits: int) -> tuple[str, ...]:
    return tuple(name for bit, name in enumerate(PI_FLAGS) if bits >> bit & 1)


def _read_pi_power_w() -> float | None:
    rails = dict(re.findall(r"(\w+_[AV]) \w+\(\d+\)=([\d.]+)", _read_command_output("vcgencmd", "pmic_read_adc")))
    pairs = [(amps, rails.get(f"{name[:-2]}_V")) for name, amps in rails.items() if name.endswith("_A")]
    return sum(float(amps) * float(volts) for amps, volts in pairs if volts) or None


def read_memory_mb(key: str = "MemTotal", path: str = "proc/meminfo") -> float | None:
    """Reads one field of a /proc memory table.

    Args:
        key: The field name.
        path: The table, such as `/proc/self/status`.

    Returns:
        The value in MiB, or None if the field is missing.
    """
    match = re.search(rf"^{key}:\s+(\d+) kB", read_system_file(path), re.MULTILINE)
    return int(match[1]) / 1024 if match else None


def read_jetpack_version() -> str | None:
    """Returns the JetPack and L4T versions as display text, or None if this is not a Jetson."""
    match = re.match(r"# R(\d+) .*?REVISION: ([\d.]+)", read_system_file("etc/nv_tegra_release"))
    if not match:
        return None
    release = f"L4T {match[1]}.{match[2]}"
    return f"JetPack {JETPACK_BY_L4T[int(match[1])]} ({release})" if int(match[1]) in JETPACK_BY_L4T else release


def read_power_mode() -> str | None:
    """Returns the nvpmodel mode or the ACPI platform profile, or None if there is neither."""
    match = re.search(r"NV Power Mode: *(.+)", _read_command_output("nvpmodel", "-q"))
    return match[1].strip() if match else read_system_file("sys/firmware/acpi/platform_profile") or None


def read_cpu_governor() -> str | None:
    """Returns the cpufreq governor of CPU 0, or None without cpufreq."""
    return read_system_file("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor") or None


class Sensors:
    """Discovers the sensor files once, so that each reading is cheap."""

    def __init__(self) -> None:
        zones = _glob_system_files("sys/class/thermal/thermal_zone*/type")
        self._temperature_paths = [
            type_path.with_name("temp") for type_path in zones if PROCESSOR_ZONE.search(read_system_file(type_path))
        ]
        self._temperature_paths += [
            directory / "temp1_input" for directory in _find_hwmon_directories("coretemp", "k10temp")
        ]
        self._clock_paths = _glob_system_files("sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq")
        self._cooling_state_paths = [
            type_path.with_name("cur_state")
            for type_path in _glob_system_files("sys/class/thermal/cooling_device*/type")
            if re.search("cpufreq|devfreq", read_system_file(type_path))
        ]
        self._event_counter_paths = {
            "over-current": [
                file for directory in _find_hwmon_directories("soctherm_oc") for file in directory.glob("oc*_event_cnt")
            ],
            "heat": _glob_system_files("sys/devices/system/cpu/cpu[0-9]*/thermal_throttle/*_throttle_count"),
        }
        labels = {
            read_system_file(file): file
            for directory in _find_hwmon_directories("ina3221")
            for file in directory.glob("in*_label")
        }
        self._rail_label_paths = [
            labels[name] for name in (("VDD_IN",) if "VDD_IN" in labels else AGX_RAILS) if name in labels
        ]
        self._rapl_directories = [
            name.parent
            for name in _glob_system_files("sys/class/powercap/intel-rapl:*/name")
            if "package" in read_system_file(name)
        ]
        self._has_vcgencmd = _read_pi_throttle_bits() is not None
        self._has_pmic = self._has_vcgencmd and _read_pi_power_w() is not None

    @property
    def power_sensor(self) -> str | None:
        """A description of what the power readings cover, or None without a power sensor."""
        if self._read_rail_power_w() is not None:
            return " + ".join(map(read_system_file, self._rail_label_paths))
        if self._has_pmic:
            return "the PMIC's rails, without USB and fan"
        return "the CPU package (RAPL)" if self._read_energy_uj() else None

    @property
    def is_energy_permission_denied(self) -> bool:
        """Whether RAPL counters exist but this user cannot read them."""
        return bool(self._rapl_directories) and not self._read_energy_uj()

    def read_throttling_since_boot(self) -> tuple[str, ...]:
        """Returns every cause of throttling recorded since boot."""
        flags = _decode_pi_throttle_bits((_read_pi_throttle_bits() or 0) >> 16) if self._has_vcgencmd else ()
        return (*flags, *(cause for cause, count in self._read_event_counts().items() if count))

    def read(self) -> SensorReading:
        """Returns one sample of every sensor."""
        events = self._read_event_counts()
        return SensorReading(
            time.monotonic(),
            self._read_temperature_c(),
            self._read_clock_mhz(),
            _read_pi_power_w() if self._has_pmic else self._read_rail_power_w(),
            self._read_throttling(has_event_counters=bool(events)),
            events,
            self._read_energy_uj(),
        )

    def _read_temperature_c(self) -> float | None:
        # A Jetson zone that is switched off reads -256 C.
        max_temperature_c = max(
            (value / 1000 for value in _read_numbers(self._temperature_paths) if value > -100_000), default=None
        )
        if (
            max_temperature_c is None
            and self._has_vcgencmd
            and (match := re.search(r"temp=([\d.]+)", _read_command_output("vcgencmd", "measure_temp")))
        ):
            return float(match[1])
        return max_temperature_c

    def _read_clock_mhz(self) -> float | None:
        # A Pi's firmware slows the clock without telling the kernel.
        if self._has_vcgencmd and (
            match := re.search(r"=([1-9]\d*)", _read_command_output("vcgencmd", "measure_clock", "arm"))
        ):
            return int(match[1]) / 1e6
        return max(_read_numbers(self._clock_paths), default=0) / 1000 or None

    def _read_event_counts(self) -> dict[str, float]:
        return {
            cause: sum(counts) for cause, files in self._event_counter_paths.items() if (counts := _read_numbers(files))
        }

    def _read_throttling(self, has_event_counters: bool) -> tuple[str, ...] | None:
        if self._has_vcgencmd and (bits := _read_pi_throttle_bits()) is not None:
            return _decode_pi_throttle_bits(bits)
        states = _read_numbers(self._cooling_state_paths)
        return ("heat",) if any(states) else () if states or has_event_counters else None

    def _read_rail_power_w(self) -> float | None:
        total_w = 0.0
        for label in self._rail_label_paths:
            channel = label.name.removeprefix("in").removesuffix("_label")
            values = _read_numbers(label.with_name(f"{quantity}{channel}_input") for quantity in ("in", "curr"))
            if len(values) < 2:
                return None
            total_w += values[0] * values[1] / 1e6
        return total_w or None

    def _read_energy_uj(self) -> tuple[tuple[float, float], ...]:
        pairs = [
            _read_numbers([directory / "energy_uj", directory / "max_energy_range_uj"])
            for directory in self._rapl_directories
        ]
        return tuple((pair[0], pair[1]) for pair in pairs if len(pair) == 2)


def summarize_readings(intervals: Sequence[Sequence[SensorReading]]) -> SensorSummary:
    """Aggregates readings.

    Args:
        intervals: Runs of consecutive readings. Counter deltas are taken only within a run, because other work executes
            between runs.

    Returns:
        The maximum temperature, the mean clock and power, and every throttling cause.
    """
    readings = [reading for interval in intervals for reading in interval]
    reading_pairs = [pair for interval in intervals for pair in pairwise(interval)]
    temperatures, clocks, powers = (
        [value for reading in readings if (value := getattr(reading, name)) is not None]
        for name in ("temperature_c", "clock_mhz", "power_w")
    )
    energy_uj = sum(
        (later - earlier) % wrap
        for before, after in reading_pairs
        for (earlier, _), (later, wrap) in zip(before.energy_uj, after.energy_uj, strict=False)
        if wrap
    )
    energy_power_w = (
        energy_uj / 1e6 / sum(after.time_s - before.time_s for before, after in reading_pairs) if energy_uj else None
    )
    causes = {cause for reading in readings for cause in reading.throttling or ()}
    causes |= {
        cause
        for old, new in reading_pairs
        for cause, count in new.events.items()
        if count > old.events.get(cause, count)
    }
    return SensorSummary(
        round(max(temperatures), 1) if temperatures else None,
        round(fmean(clocks)) if clocks else None,
        round(fmean(powers), 3) if powers else energy_power_w and round(energy_power_w, 3),
        tuple(sorted(causes)) if any(reading.throttling is not None for reading in readings) else None,
    )
