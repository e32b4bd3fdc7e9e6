//! The chips that the planner knows, by the names that their adapters report.
//!
//! wgpu does not tell how many multiprocessors a chip has, and a timed probe would make the plan,
//! and with it the rounding, differ from run to run. So the counts come from the makers'
//! specifications. Where one name covers several configurations, the smallest stands here.

use wgpu::{AdapterInfo, DeviceType};

use super::Profile;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Vendor {
    Nvidia,
    Amd,
    Apple,
    Intel,
}

/// Chips whose multiprocessors are alike. One is NVIDIA's SM, AMD's compute unit, Apple's core or
/// Intel's Xe-core.
struct Family {
    vendor: Vendor,
    multiplies_per_cycle: usize,
    /// The 32-bit registers of a multiprocessor, in units of 1,024.
    registers: usize,
    subgroup_sizes: (usize, usize),
    matrix_size: Option<usize>,
    /// A usual clock under load.
    gigahertz: f64,
    /// Each name, in lower case and without spaces, and its multiprocessors.
    chips: &'static [(&'static str, usize)],
}

const NVIDIA: Family = Family {
    vendor: Vendor::Nvidia,
    multiplies_per_cycle: 128,
    registers: 64,
    subgroup_sizes: (32, 32),
    matrix_size: Some(16),
    gigahertz: 1.7,
    chips: &[],
};
const AMD: Family = Family {
    vendor: Vendor::Amd,
    multiplies_per_cycle: 64,
    registers: 64,
    subgroup_sizes: (32, 64),
    matrix_size: None,
    gigahertz: 2.2,
    chips: &[],
};
const APPLE: Family = Family {
    vendor: Vendor::Apple,
    multiplies_per_cycle: 128,
    registers: 48,
    subgroup_sizes: (32, 32),
    matrix_size: Some(8),
    gigahertz: 1.3,
    chips: &[],
};
const INTEL: Family = Family {
    vendor: Vendor::Intel,
    multiplies_per_cycle: 128,
    registers: 32,
    subgroup_sizes: (8, 32),
    matrix_size: None,
    gigahertz: 1.3,
    chips: &[],
};

#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    // Hopper, and Ampere but for the A100.
    Family { chips: &[
        ("h100", 132), ("h100pcie", 114), ("h200", 132), ("gh200", 132),
        ("a10", 72), ("a10g", 72), ("a40", 84), ("rtxa4000", 40), ("rtxa5000", 48), ("rtxa6000", 84),
        ("rtx3050", 16), ("rtx3060", 28), ("rtx3060ti", 38), ("rtx3070", 40), ("rtx3080", 68),
        ("rtx3080laptop", 48), ("rtx3080ti", 80), ("rtx3080tilaptop", 58), ("rtx3090", 82),
    ], ..NVIDIA },
    // Ada and Blackwell.
    Family { gigahertz: 2.3, chips: &[
        ("l4", 58), ("l40", 142), ("l40s", 142), ("rtx6000ada", 142),
        ("rtx4050", 20), ("rtx4060", 24), ("rtx4060ti", 34), ("rtx4070", 46), ("rtx4070laptop", 36),
        ("rtx4070super", 56), ("rtx4070ti", 60), ("rtx4080", 76), ("rtx4080laptop", 58),
        ("rtx4090", 128), ("rtx4090laptop", 76),
        ("rtx5060", 26), ("rtx5060ti", 36), ("rtx5070", 48), ("rtx5070laptop", 36), ("rtx5070ti", 70),
        ("rtx5070tilaptop", 46), ("rtx5080", 84), ("rtx5080laptop", 60), ("rtx5090", 170),
        ("rtx5090laptop", 82),
    ], ..NVIDIA },
    // Volta, Turing and the A100.
    Family { multiplies_per_cycle: 64, gigahertz: 1.5, chips: &[
        ("v100", 80), ("t4", 40), ("a100", 108),
        ("rtx2060", 30), ("rtx2070", 36), ("rtx2080", 46), ("rtx2080ti", 68),
    ], ..NVIDIA },
    Family { multiplies_per_cycle: 64, matrix_size: None, chips: &[("gtx1650", 14), ("gtx1660", 22)], ..NVIDIA },
    // Navi 31, 32, 44 and 48, which have the larger register file.
    Family { multiplies_per_cycle: 128, matrix_size: Some(16), registers: 96, chips: &[
        ("rx7700", 54), ("rx7800", 60), ("rx7900", 80), ("rx7900xt", 84), ("rx7900xtx", 96),
        ("rx9060", 28), ("rx9070", 56), ("rx9070xt", 64),
    ], ..AMD },
    Family { multiplies_per_cycle: 128, matrix_size: Some(16), chips: &[("rx7600", 28), ("780m", 12), ("890m", 16)], ..AMD },
    Family { chips: &[
        ("rx5700", 36), ("rx6600", 28), ("rx6700", 36), ("rx6800", 60), ("rx6900", 80), ("680m", 12),
    ], ..AMD },
    // GCN.
    Family { subgroup_sizes: (64, 64), gigahertz: 1.4, chips: &[
        ("rx580", 32), ("vega56", 56), ("vega64", 64), ("radeonvii", 60),
    ], ..AMD },
    Family { chips: &[
        ("m1", 7), ("m1pro", 14), ("m1max", 24), ("m1ultra", 48),
        ("m2", 8), ("m2pro", 16), ("m2max", 30), ("m2ultra", 60),
        ("m3", 8), ("m3pro", 14), ("m3max", 30), ("m3ultra", 60),
        ("m4", 8), ("m4pro", 16), ("m4max", 32),
    ], ..APPLE },
    Family { chips: &[("irisxe", 5)], ..INTEL },
    Family { gigahertz: 2.1, chips: &[
        ("arca380", 8), ("arca580", 24), ("arca750", 28), ("arca770", 32),
        ("arcb570", 18), ("arcb580", 20),
    ], ..INTEL },
];

impl Family {
    fn profile(&self, multiprocessors: usize) -> Profile {
        let (workgroup_bytes, thread_registers) = match self.vendor {
            Vendor::Nvidia => (48 << 10, 255),
            Vendor::Amd => (64 << 10, 256),
            Vendor::Apple | Vendor::Intel => (32 << 10, 128),
        };
        let portable = Profile::portable();
        Profile {
            binding_bytes: 1 << 31,
            workgroup_bytes,
            workgroup_threads: 1024,
            subgroup_sizes: Some(self.subgroup_sizes),
            usual_matrix_size: self.matrix_size,
            wave: self.subgroup_sizes.1,
            multiprocessors,
            multiplies_per_cycle: self.multiplies_per_cycle,
            hertz: 1e9 * self.gigahertz,
            workgroup_registers: self.registers << 10,
            thread_registers,
            dispatch_seconds: match self.vendor {
                Vendor::Nvidia => 2.5e-6,
                _ => portable.dispatch_seconds,
            },
            ..portable
        }
    }
}

fn chips() -> impl Iterator<Item = (&'static Family, &'static str, usize)> {
    FAMILIES
        .iter()
        .flat_map(|family| family.chips.iter().map(move |&(name, count)| (family, name, count)))
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    chips().map(|(_, name, _)| name)
}

pub(super) fn named(wanted: &str) -> Option<Profile> {
    chips().find(|&(_, name, _)| name == wanted).map(|(family, _, count)| family.profile(count))
}

/// The words of a name in lower case, without trademark signs.
fn words(name: &str) -> Vec<String> {
    let words = name.split(|letter: char| !letter.is_ascii_alphanumeric()).map(str::to_lowercase);
    words.filter(|word| !matches!(word.as_str(), "" | "r" | "tm")).collect()
}

/// By its PCI number, or under Metal, which gives none, by the adapter's name.
fn vendor(adapter: &AdapterInfo) -> Option<Vendor> {
    let vendors = [
        (Vendor::Nvidia, 0x10de, "nvidia"),
        (Vendor::Amd, 0x1002, "amd"),
        (Vendor::Apple, 0x106b, "apple"),
        (Vendor::Intel, 0x8086, "intel"),
    ];
    let words = words(&adapter.name);
    let found = vendors.into_iter().find(|&(_, number, name)| {
        adapter.vendor == number || words.iter().any(|word| word == name)
    });
    found.map(|(vendor, ..)| vendor).filter(|_| adapter.device_type != DeviceType::Cpu)
}

/// The subgroup sizes of vendors that have only one. wgpu reports 4 to 64 for every Metal device.
pub(super) fn fixed_subgroups(adapter: &AdapterInfo) -> Option<(usize, usize)> {
    matches!(vendor(adapter)?, Vendor::Nvidia | Vendor::Apple).then_some((32, 32))
}

/// The chip with the longest name that is a run of the adapter's words. One that is not listed
/// counts as a small chip of its vendor, which costs a large one speed and risks no watchdog.
pub(super) fn identify(adapter: &AdapterInfo) -> Option<Profile> {
    let (vendor, words) = (vendor(adapter)?, words(&adapter.name));
    let is_run = |name: &str| (1..=4).any(|run| words.windows(run).any(|run| run.concat() == name));
    let listed = chips().filter(|&(family, name, _)| family.vendor == vendor && is_run(name));
    if let Some((family, _, count)) = listed.max_by_key(|&(_, name, _)| name.len()) {
        return Some(family.profile(count));
    }
    let discrete = adapter.device_type == DeviceType::DiscreteGpu;
    Some(match vendor {
        Vendor::Nvidia => NVIDIA.profile(if discrete { 24 } else { 8 }),
        Vendor::Amd => AMD.profile(if discrete { 24 } else { 6 }),
        Vendor::Apple => APPLE.profile(8),
        Vendor::Intel => INTEL.profile(if discrete { 16 } else { 4 }),
    })
}

#[cfg(test)]
mod tests {
    use wgpu::DeviceType::{Cpu, DiscreteGpu, IntegratedGpu, Other};

    use super::*;

    #[test]
    fn adapters_are_known_by_the_names_that_their_drivers_give() {
        let cases = [
            ("NVIDIA H100 80GB HBM3", 0x10de, DiscreteGpu, Some(132)),
            ("NVIDIA H100 PCIe", 0x10de, DiscreteGpu, Some(114)),
            ("NVIDIA A100-SXM4-40GB", 0x10de, DiscreteGpu, Some(108)),
            ("Tesla T4", 0x10de, DiscreteGpu, Some(40)),
            ("NVIDIA GeForce RTX 3060 Ti", 0x10de, DiscreteGpu, Some(38)),
            ("NVIDIA GeForce RTX 4090 Laptop GPU", 0x10de, DiscreteGpu, Some(76)),
            // Neither is the A10, or Apple's M1.
            ("NVIDIA RTX A1000", 0x10de, DiscreteGpu, Some(24)),
            ("Tesla M1", 0x10de, DiscreteGpu, Some(24)),
            ("AMD Radeon RX 7900 XTX (RADV NAVI31)", 0x1002, DiscreteGpu, Some(96)),
            ("AMD Radeon Graphics (RADV RENOIR)", 0x1002, IntegratedGpu, Some(6)),
            ("AMD Radeon(TM) RX Vega 11 Graphics", 0x1002, IntegratedGpu, Some(6)),
            ("Apple M3 Max", 0, IntegratedGpu, Some(30)),
            ("Apple M1 (G13G B1)", 0x10005, IntegratedGpu, Some(7)),
            ("Intel(R) Iris(R) Xe Graphics", 0x8086, IntegratedGpu, Some(5)),
            ("Intel(R) Arc(TM) A770 Graphics", 0x8086, DiscreteGpu, Some(32)),
            ("llvmpipe (LLVM 15.0.6, 256 bits)", 0x10005, Cpu, None),
            ("", 0, Other, None),
        ];
        for (name, vendor, kind, multiprocessors) in cases {
            let blank = AdapterInfo::new(kind, wgpu::Backend::Vulkan);
            let profile = identify(&AdapterInfo { name: name.into(), vendor, ..blank });
            assert_eq!(profile.map(|chip| chip.multiprocessors), multiprocessors, "{name}");
        }
    }
}
