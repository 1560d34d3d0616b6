"""Fake sysfs and procfs trees of each board, with stubs of the vendor tools in bin/."""

import os

PMIC = """\
 3V7_WL_SW_A current(0)=0.10000000A
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=2.50000000A
 3V7_WL_SW_V volt(8)=3.70000000V
   3V3_SYS_V volt(9)=3.30000000V
  VDD_CORE_V volt(15)=0.88000000V
     EXT5V_V volt(24)=5.10000000V
"""
NVPMODEL_CONF = """\
# < POWER_MODEL ID=id_num NAME=mode_name >
< POWER_MODEL ID=0 NAME=15W >
< POWER_MODEL ID=1 NAME=25W >
< POWER_MODEL ID=2 NAME=MAXN_SUPER >
< POWER_MODEL ID=3 NAME=7W >
"""
CPU0 = "sys/devices/system/cpu/cpu0"
RAPL = "sys/class/powercap/intel-rapl:0"


def build_device_tree(*names):
    return {"proc/device-tree/compatible": "".join(f"{name}\0" for name in names)}


def build_thermal_zones(*readings):
    return {
        f"sys/class/thermal/thermal_zone{number}/{name}": f"{value}\n"
        for number, reading in enumerate(readings)
        for name, value in zip(("type", "temp"), reading, strict=True)
    }


def build_pi_tree(model, chip, throttled="0x0", pmic=False):
    rails = f"cat <<END\n{PMIC}END\n" if pmic else "echo 'error=1 error_msg=\"Command not registered\"'; exit 255"
    return {
        **build_device_tree(f"raspberrypi,{model}", f"brcm,{chip}"),
        **build_thermal_zones(("cpu-thermal", 61300)),
        f"{CPU0}/cpufreq/scaling_cur_freq": "2400000\n",
        f"{CPU0}/cpufreq/scaling_governor": "ondemand\n",
        "bin/vcgencmd": (
            f"#!/bin/sh\ncase $1 in\nget_throttled) echo throttled={throttled};;\n"
            "measure_temp) echo \"temp=60.9'C\";;\nmeasure_clock) echo 'frequency(0)=1500019456';;\n"
            f"pmic_read_adc) {rails};;\nesac\n"
        ),
    }


def build_orin_tree(carrier, module, rails, mode="MAXN_SUPER"):
    monitor = "sys/class/hwmon/hwmon1"
    files = {
        **build_device_tree(f"nvidia,{carrier}+{module}-super", f"nvidia,{module}", "nvidia,tegra234"),
        **build_thermal_zones(
            ("cpu-thermal", 48500), ("gpu-thermal", -256000), ("cv0-thermal", ""), ("tj-thermal", 51250)
        ),
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 38968081, BOARD: generic, EABI: aarch64\n",
        "etc/nvpmodel.conf": NVPMODEL_CONF,
        "bin/nvpmodel": f"#!/bin/sh\necho 'NV Power Mode: {mode}'; echo 2\n",
        f"{CPU0}/cpufreq/scaling_cur_freq": "1728000\n",
        "sys/class/thermal/cooling_device0/type": "cpufreq-cpu0\n",
        "sys/class/thermal/cooling_device0/cur_state": "0\n",
        "sys/class/thermal/cooling_device1/type": "pwm-fan\n",
        "sys/class/thermal/cooling_device1/cur_state": "2\n",
        "sys/class/hwmon/hwmon0/name": "pwmfan\n",
        "sys/class/hwmon/hwmon3/name": "soctherm_oc\n",
        **{f"sys/class/hwmon/hwmon3/oc{number}_event_cnt": "0\n" for number in (1, 2, 3)},
        f"{monitor}/name": "ina3221\n",
        f"{monitor}/in7_label": "sum of shunt voltages\n",
    }
    for channel, (label, millivolts, milliamps) in enumerate(rails, 1):
        files[f"{monitor}/in{channel}_label"] = f"{label}\n"
        files[f"{monitor}/in{channel}_input"] = f"{millivolts}\n"
        files[f"{monitor}/curr{channel}_input"] = f"{milliamps}\n"
    return files


MODULE_RAILS = [("VDD_IN", 5000, 1400), ("VDD_CPU_GPU_CV", 5000, 400), ("VDD_SOC", 5000, 300)]
AGX_RAILS = [("VDD_GPU_SOC", 20000, 250), ("VDD_CPU_CV", 20000, 100), ("VIN_SYS_5V0", 5000, 800)]
TREES = {
    "rpi-zero2w": build_pi_tree("model-zero-2-w", "bcm2837"),
    "rpi4": build_pi_tree("4-model-b", "bcm2711"),
    "rpi5": build_pi_tree("5-model-b", "bcm2712", pmic=True),
    "orin-nano": build_orin_tree("p3768-0000", "p3767-0005", MODULE_RAILS),
    "orin-nx": build_orin_tree("p3768-0000", "p3767-0000", MODULE_RAILS),
    "agx-orin": {
        **build_orin_tree("p3737-0000", "p3701-0005", AGX_RAILS),
        "sys/class/hwmon/hwmon2/name": "ina3221\n",
        "sys/class/hwmon/hwmon2/in2_label": "VDDQ_VDD2_1V8AO\n",
        "sys/class/hwmon/hwmon2/in2_input": "5000\n",
        "sys/class/hwmon/hwmon2/curr2_input": "200\n",
    },
    "jetson-nano": {
        **build_device_tree("nvidia,p3449-0000-b00+p3448-0000-b00", "nvidia,jetson-nano", "nvidia,tegra210"),
        **build_thermal_zones(("CPU-therm", 33000), ("PMIC-Die", 100000)),
        "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 29818004, BOARD: t210ref, EABI: aarch64\n",
    },
    "n100": {
        "proc/cpuinfo": "processor\t: 0\nvendor_id\t: GenuineIntel\nmodel\t\t: 190\nmodel name\t: Intel(R) N100\n",
        **build_thermal_zones(("acpitz", 27800), ("x86_pkg_temp", 55000)),
        f"{CPU0}/cpufreq/scaling_cur_freq": "2900000\n",
        f"{CPU0}/cpufreq/scaling_governor": "powersave\n",
        f"{CPU0}/cpufreq/scaling_driver": "intel_pstate\n",
        f"{CPU0}/thermal_throttle/package_throttle_count": "0\n",
        f"{RAPL}/name": "package-0\n",
        f"{RAPL}/energy_uj": "262143000000\n",
        f"{RAPL}/max_energy_range_uj": "262143328850\n",
        f"{RAPL}:0/name": "core\n",
        f"{RAPL}:0/energy_uj": "5\n",
        f"{RAPL}:0/max_energy_range_uj": "262143328850\n",
    },
}


def write_tree(root, files):
    """Writes `files` under `root`, and returns the environment variables that make it the system root."""
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        if name.startswith("bin/"):
            (root / name).chmod(0o755)
    return {"EDGEPOSE_SYSROOT": str(root), "PATH": f"{root / 'bin'}{os.pathsep}{os.environ['PATH']}"}
