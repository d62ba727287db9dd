//! What NVIDIA's driver says of itself and of its GPUs.

use std::fs;

use anyhow::Context;
use aql_cuda::Error;
use serde_json::{Value, json};

use super::patient::{Patient, Verdict, passed, tell};

pub(super) const NO_DRIVER: &str = "no_nvidia_driver";

/// The first step: loads the driver, chooses the GPU and describes both.
pub(super) fn discover(patient: &Patient) -> Verdict {
    let gpus = aql_cuda::devices().inspect_err(diagnose)?;
    let module = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let names = gpus
        .iter()
        .map(|gpu| (format!("cuda:{}", gpu.ordinal), &*gpu.name));
    tell(
        "driver",
        json!({ "module": module.lines().next(), "gpus": names.collect::<Value>() }),
    );

    let ordinal = patient.selector.ordinal().unwrap_or(0);
    let gpu = gpus.get(ordinal as usize).context("there is no such GPU")?;
    let target = format!("sm_{}", gpu.capability);
    let facts = json!({
        "name": gpu.name,
        "target": target,
        "multiprocessors": gpu.multiprocessors,
        "memory_bytes": gpu.memory_bytes,
        "group_memory_bytes": gpu.group_size,
    });
    tell("gpu", facts);
    passed(format!("{}, {target}", gpu.name))
}

/// Tells the supervisor what a failure to list the GPUs means.
fn diagnose(error: &Error) {
    let (code, cure) = match error {
        Error::NoDriver(cause) if cause.contains("undefined symbol") => (
            "old_nvidia_driver",
            "install NVIDIA's driver, version 550 or later",
        ),
        Error::NoDriver(_) => (
            NO_DRIVER,
            "install NVIDIA's driver, or start the container with `--gpus all`",
        ),
        _ => (
            "no_nvidia_gpu",
            "check that `nvidia-smi` lists a GPU, and that CUDA_VISIBLE_DEVICES does not hide it",
        ),
    };
    tell(
        "diagnosis",
        json!({ "code": code, "cause": error.to_string(), "cure": cure }),
    );
}
