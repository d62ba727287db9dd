//! Builds the simulated part of the file system, after `kfd_topology.c`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use kfd_sim_protocol::{Config, DRM_MAJOR, TOPOLOGY};

use crate::{Gpu, Interface, Node, Sim};

/// What `node_show` prints for every node, in its order.
const NODE_KEYS: &str = "cpu_cores_count simd_count mem_banks_count caches_count io_links_count \
    p2p_links_count cpu_core_id_base simd_id_base max_waves_per_simd lds_size_in_kb gds_size_in_kb \
    num_gws wave_front_size array_count simd_arrays_per_engine cu_per_simd_array simd_per_cu \
    max_slots_scratch_cu gfx_target_version vendor_id device_id location_id domain \
    drm_render_minor hive_id num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine \
    num_cp_queues";
/// Targets that exist only inside a CPU's package.
const APUS: [u32; 12] = [
    90_002, 90_012, 100_103, 100_303, 100_305, 100_306, 100_307, 110_003, 110_500, 110_501,
    110_502, 110_503,
];
const NO_ATOMICS: u64 = 0b1100;

/// The `key value` lines of a `properties` file.
#[derive(Default)]
struct Properties(Vec<(String, u64)>);

impl Properties {
    fn of(pairs: &[(&str, u64)]) -> Self {
        Self(
            pairs
                .iter()
                .map(|&(key, value)| (key.into(), value))
                .collect(),
        )
    }

    fn node() -> Self {
        Self(
            NODE_KEYS
                .split_whitespace()
                .map(|key| (key.into(), 0))
                .collect(),
        )
    }

    fn read(folder: &Path) -> Option<Self> {
        let text = fs::read_to_string(folder.join("properties")).ok()?;
        let pair = |line: &str| {
            line.split_once(' ')
                .and_then(|(key, value)| Some((key.into(), value.trim().parse().ok()?)))
        };
        Some(Self(text.lines().filter_map(pair).collect()))
    }

    fn get(&self, key: &str) -> u64 {
        self.0
            .iter()
            .find(|pair| pair.0 == key)
            .map_or(0, |pair| pair.1)
    }

    fn set(&mut self, key: &str, value: u64) {
        match self.0.iter_mut().find(|pair| pair.0 == key) {
            Some(pair) => pair.1 = value,
            None => self.0.push((key.into(), value)),
        }
    }

    fn write(&self, folder: &Path) -> io::Result<()> {
        let mut text = String::new();
        self.0
            .iter()
            .for_each(|(key, value)| _ = writeln!(text, "{key} {value}"));
        put(&folder.join("properties"), &text)
    }
}

fn put(path: &Path, text: &str) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, text)
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    symlink(target, path)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::write(to, fs::read(from)?);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        entry.and_then(|entry| copy_tree(&entry.path(), &to.join(entry.file_name())))
    })
}

fn bank(heap_type: u64, size: u64) -> Properties {
    Properties::of(&[
        ("heap_type", heap_type),
        ("size_in_bytes", size),
        ("flags", 0),
        ("width", 256),
        ("mem_clk_max", 1300),
    ])
}

/// A PCIe link.
fn io_link(from: u64, to: u64, flags: u64) -> Properties {
    let mut link = Properties::of(&[
        ("type", 2),
        ("version_major", 0),
        ("version_minor", 0),
        ("node_from", from),
        ("node_to", to),
    ]);
    link.set("weight", if from == 0 || to == 0 { 20 } else { 40 });
    for key in [
        "min_latency",
        "max_latency",
        "min_bandwidth",
        "max_bandwidth",
        "recommended_transfer_size",
    ] {
        link.set(key, 0);
    }
    link.set("flags", flags);
    link
}

impl Sim {
    /// Writes the machine's files under `root`, and gives what the preloaded library needs to know.
    pub(crate) fn build(&self, root: &Path) -> io::Result<Config> {
        let topology = root.join(&TOPOLOGY[1..]);
        let nodes = topology.join("nodes");
        put(&topology.join("generation_id"), "1\n")?;
        put(
            &topology.join("system_properties"),
            "platform_oem 0\nplatform_id 0\nplatform_rev 0\n",
        )?;
        match &self.topology {
            Some(captured) => copy_tree(&captured.join("nodes"), &nodes).map_err(|error| {
                io::Error::new(
                    error.kind(),
                    format!("{}/nodes: {error}", captured.display()),
                )
            })?,
            None => self.write_profiles(&nodes)?,
        }
        let names = fs::read_dir(&nodes)?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let mut indices: Vec<u32> = names.collect();
        indices.sort_unstable();

        let mut config = Config {
            node_count: indices.last().map_or(0, |last| last + 1),
            ..self.config.clone()
        };
        for index in indices {
            let hidden = self.hidden.contains(&config.gpus.len());
            config.gpus.extend(
                self.complete(&nodes.join(index.to_string()), index)?
                    .map(|node| Node { hidden, ..node }),
            );
        }
        if let Some(gpu) = self.hidden.iter().find(|&&gpu| gpu >= config.gpus.len()) {
            return Err(io::Error::other(format!("there is no GPU {gpu} to hide")));
        }
        for bus in 1..=config.gpus.len() {
            let device = root.join(format!("sys/bus/pci/devices/0000:{bus:02x}:00.0"));
            put(&device.join("vendor"), "0x1002\n")?;
            put(&device.join("class"), "0x030000\n")?;
        }
        // Device nodes are links to /dev/null: character devices that refuse every ioctl.
        // In a tree put together from several machines, GPUs may share a render node.
        let render_nodes = config
            .gpus
            .iter()
            .filter(|gpu| !gpu.hidden)
            .map(|gpu| format!("dri/renderD{}", gpu.render_minor));
        for device in ["kfd", "dma_heap/system", "dma_heap/linux,cma"]
            .map(String::from)
            .into_iter()
            .chain(render_nodes.collect::<BTreeSet<_>>())
        {
            link(Path::new("/dev/null"), &root.join("dev").join(device))?;
        }
        for (card, minor) in config.gpus.iter().map(|gpu| gpu.render_minor).enumerate() {
            let device = root.join(format!("sys/dev/char/{DRM_MAJOR}:{minor}/device"));
            fs::create_dir_all(device.join(format!("drm/card{card}")))?;
        }
        link(
            Path::new("../../devices/virtual/kfd/kfd"),
            &root.join("sys/class/kfd/kfd"),
        )?;
        put(&root.join("sys/module/amdgpu/initstate"), "live\n")?;
        fs::create_dir(root.join("sys/module/amdgpu/holders"))?;
        if !self.removed.iter().any(|path| path == "/sys/module/amdgpu") {
            put(
                &root.join("proc/modules"),
                "amdgpu 15000000 0 - Live 0x0000000000000000\n",
            )?;
        }
        for removed in &self.removed {
            if removed.split('/').any(|part| part == "..") {
                return Err(io::Error::other(format!(
                    "{removed} is not a simulated path"
                )));
            }
            let path = root.join(removed.trim_start_matches('/'));
            fs::remove_file(&path)
                .or_else(|_| fs::remove_dir_all(&path))
                .map_err(|error| {
                    io::Error::new(error.kind(), format!("cannot remove {removed}: {error}"))
                })?;
        }
        Ok(config)
    }

    fn write_profiles(&self, nodes: &Path) -> io::Result<()> {
        let count = self.gpus.len() as u64;
        let link_flags = 1 | if self.no_atomics { NO_ATOMICS } else { 0 };
        let mut cpu = Properties::node();
        for (key, value) in [
            ("cpu_cores_count", 1),
            ("mem_banks_count", 1),
            ("io_links_count", count),
            ("max_engine_clk_ccompute", 3000),
        ] {
            cpu.set(key, value);
        }
        cpu.write(&nodes.join("0"))?;
        for (index, gpu) in (1..).zip(&self.gpus) {
            let folder = nodes.join(index.to_string());
            let mut node = Properties::node();
            for (key, value) in gpu.properties() {
                match key {
                    "size_in_bytes" => bank(1, value).write(&folder.join("mem_banks/0"))?,
                    "num_xcc" if value == 1 && self.config.interface == Interface::Linux6_1 => {}
                    _ => node.set(key, value),
                }
            }
            let peers: Vec<_> = (1..=count)
                .filter(|&peer| peer != index && !self.small_bar)
                .collect();
            for (key, value) in [
                ("mem_banks_count", 1),
                ("caches_count", 1),
                ("io_links_count", 1),
                ("p2p_links_count", peers.len() as u64),
                ("simd_id_base", 0x8000_0000 + 0x1000 * index),
                ("location_id", index << 8),
                ("drm_render_minor", 127 + index),
                ("local_mem_size", 0),
                (
                    "unique_id",
                    if *gpu == Gpu::Gfx1151 {
                        0
                    } else {
                        0x51b0_0000_0000_a000 + index
                    },
                ),
                ("max_engine_clk_ccompute", 3000),
            ] {
                node.set(key, value);
            }
            node.write(&folder)?;
            // The first compute unit's data cache.
            Properties::of(&[
                ("processor_id_low", node.get("simd_id_base")),
                ("level", 1),
                ("size", 16),
                ("type", 0b1001),
                ("sibling_map", 1),
            ])
            .write(&folder.join("caches/0"))?;
            io_link(index, 0, link_flags).write(&folder.join("io_links/0"))?;
            io_link(0, index, link_flags | 2)
                .write(&nodes.join(format!("0/io_links/{}", index - 1)))?;
            for (place, peer) in peers.into_iter().enumerate() {
                io_link(index, peer, link_flags | 2)
                    .write(&folder.join(format!("p2p_links/{place}")))?;
            }
        }
        Ok(())
    }

    /// Supplies what a node's folder lacks and applies the options; describes it if it is a GPU.
    fn complete(&self, folder: &Path, index: u32) -> io::Result<Option<Node>> {
        let mut properties = Properties::read(folder).unwrap_or_default();
        let number = |key| properties.get(key) as u32;
        let is_gpu = number("simd_count") != 0;
        let captured_id = fs::read_to_string(folder.join("gpu_id"))
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let gpu_id = captured_id.unwrap_or(if is_gpu { 0x9000 + 37 * index } else { 0 });
        put(&folder.join("gpu_id"), &format!("{gpu_id}\n"))?;
        if !folder.join("name").exists() {
            put(
                &folder.join("name"),
                if is_gpu { "ip discovery\n" } else { "\n" },
            )?;
        }
        for part in ["caches", "io_links", "p2p_links"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let apu = APUS.contains(&number("gfx_target_version"));
        let mut memory = Properties::read(&folder.join("mem_banks/0"))
            .unwrap_or_else(|| bank(is_gpu.into(), 64 << 30));
        if is_gpu && self.small_bar && !apu {
            memory.set("heap_type", 2);
        }
        if let Some(bytes) = self.vram.filter(|_| is_gpu) {
            memory.set("size_in_bytes", bytes);
        }
        memory.write(&folder.join("mem_banks/0"))?;
        if !is_gpu {
            return Ok(None);
        }
        let uplink = Properties::read(&folder.join("io_links/0"))
            .unwrap_or_else(|| io_link(index.into(), 0, 1));
        uplink.write(&folder.join("io_links/0"))?;
        let node = Node {
            index,
            gpu_id,
            render_minor: number("drm_render_minor"),
            device_id: number("device_id"),
            target: number("gfx_target_version"),
            xccs: number("num_xcc").max(1),
            compute_units: number("simd_count") / number("simd_per_cu").max(1),
            shader_engines: number("array_count") / number("simd_arrays_per_engine").max(1),
            scratch_slots: number("max_slots_scratch_cu"),
            lds: number("lds_size_in_kb") * 1024,
            sdma_engines: number("num_sdma_engines"),
            xgmi_engines: number("num_sdma_xgmi_engines"),
            sdma_queues_per_engine: number("num_sdma_queues_per_engine"),
            hive: properties.get("hive_id"),
            vram: memory.get("size_in_bytes"),
            large_bar: memory.get("heap_type") == 1,
            apu,
            atomics: uplink.get("flags") & NO_ATOMICS == 0,
            hidden: false,
        };
        if self.topology.is_none() && self.config.interface > Interface::Linux6_1 {
            properties.set("cwsr_size", node.save_area().context.into());
            properties.set("ctl_stack_size", node.save_area().control_stack.into());
            properties.write(folder)?;
        }
        Ok(Some(node))
    }
}
