from dataclasses import replace

import pytest

from edgepose.boards.sensors import Sensors, SensorSummary, read_jetpack_version, read_power_mode, summarize_readings
from tests.boards.trees import CPU0, RAPL, build_pi_tree, build_thermal_zones


@pytest.mark.parametrize(
    ("name", "temperature_c", "clock_mhz", "power_w", "throttling"),
    [
        ("rpi-zero2w", 61.3, 1500, None, ()),
        ("rpi4", 61.3, 1500, None, ()),
        ("rpi5", 61.3, 1500, 2.9, ()),
        ("orin-nano", 51.2, 1728, 7.0, ()),
        ("orin-nx", 51.2, 1728, 7.0, ()),
        ("agx-orin", 51.2, 1728, 11.0, ()),
        ("jetson-nano", 33.0, None, None, None),
        ("n100", 55.0, 2900, None, ()),
        (None, None, None, None, None),
    ],
)
def test_sensors_read_each_board_layout(fake_board, name, temperature_c, clock_mhz, power_w, throttling):
    fake_board(name)
    assert summarize_readings([[Sensors().read()]]) == SensorSummary(temperature_c, clock_mhz, power_w, throttling)


def test_offline_and_malformed_sensors_read_none(fake_board):
    fake_board(
        "orin-nano",
        {
            **build_thermal_zones(
                ("cpu-thermal", -256000), ("gpu-thermal", "N/A"), ("cv0-thermal", ""), ("tj-thermal", -256000)
            ),
            "sys/class/hwmon/hwmon1/curr1_input": "",
            f"{CPU0}/cpufreq/scaling_cur_freq": "0\n",
            "bin/nvpmodel": "#!/bin/sh\nexit 1\n",
        },
    )
    reading = Sensors().read()
    assert [reading.temperature_c, reading.clock_mhz, reading.power_w, Sensors().power_sensor, read_power_mode()] == [
        None
    ] * 5


def test_pi_flags_distinguish_current_from_since_boot(fake_board):
    fake_board(files=build_pi_tree("4-model-b", "bcm2711", throttled="0xd0008"))
    assert Sensors().read().throttling == ("soft temperature limit",)
    assert Sensors().read_throttling_since_boot() == ("under-voltage", "throttled", "soft temperature limit")


def test_jetpack_version_and_power_mode_are_parsed(fake_board):
    fake_board("orin-nano")
    assert (read_jetpack_version(), read_power_mode()) == ("JetPack 6 (L4T 36.4.3)", "MAXN_SUPER")
    fake_board(files={"etc/nv_tegra_release": "# R39 (release), REVISION: 2.0, GCID: 1, BOARD: generic\n"})
    assert read_jetpack_version() == "JetPack 7.2 (L4T 39.2.0)"


def test_jetson_event_counters_count_only_within_an_interval(fake_board):
    root = fake_board("orin-nx")
    sensors = Sensors()
    before = sensors.read()
    (root / "sys/class/hwmon/hwmon3/oc3_event_cnt").write_text("17\n")
    after = sensors.read()
    assert summarize_readings([[before, after]]).throttling == ("over-current",)
    assert summarize_readings([[before, before], [after, after]]).throttling == ()
    (root / "sys/class/thermal/cooling_device0/cur_state").write_text("3\n")
    assert sensors.read().throttling == ("heat",)


def test_rapl_energy_counter_wraps(fake_board):
    root = fake_board("n100")
    sensors = Sensors()
    before = sensors.read()
    (root / RAPL / "energy_uj").write_text(f"{12_000_000 - 328_850}\n")
    after = replace(sensors.read(), time_s=before.time_s + 2)
    assert summarize_readings([[before, after]]).power_w == pytest.approx(6.0)
    assert summarize_readings([[after, replace(after, time_s=after.time_s + 1)]]).power_w is None
