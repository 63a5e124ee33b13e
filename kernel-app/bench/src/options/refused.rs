//! The flags that perftest has and we refuse, each with its reason.

use super::flag::{Action, Flag};
use crate::program::Programs;

const LINUX: &str = "it uses Linux's files or virtual memory";
const OBSOLETE: &str = "the experimental verbs are obsolete";
const GPU: &str = "a unikernel has no GPU or accelerator driver";
const VENDOR: &str = "it is a feature of one vendor's cards";
const PCIE: &str = "no device here uses PCIe hints";

const fn refuse(spelling: &'static str, reason: &'static str) -> Flag {
    Flag::new(spelling, Programs::NONE, reason, Action::Refuse)
}

pub const FLAGS: &[Flag] = &[
    refuse("payload_file_path", LINUX),
    refuse("mmap", LINUX),
    refuse("mmap-offset", LINUX),
    refuse("odp", LINUX),
    refuse("inline_recv", OBSOLETE),
    refuse("use_cuda", GPU),
    refuse("use_cuda_bus_id", GPU),
    refuse("cuda_mem_type", GPU),
    refuse("use_cuda_dmabuf", GPU),
    refuse("use_cuda_pcie_mapping", GPU),
    refuse("use_data_direct", GPU),
    refuse("gpu_touch", GPU),
    refuse("use_rocm", GPU),
    refuse("use_rocm_dmabuf", GPU),
    refuse("use_neuron", GPU),
    refuse("use_neuron_dmabuf", GPU),
    refuse("use_hl", GPU),
    refuse("use_mlu", GPU),
    refuse("use_mlu_dmabuf", GPU),
    refuse("use_musa", GPU),
    refuse("use_musa_bus_id", GPU),
    refuse("use_musa_dmabuf", GPU),
    refuse("use_musa_pcie_mapping", GPU),
    refuse("use_opencl", GPU),
    refuse("opencl_platform_id", GPU),
    refuse("use_ib_dm_dmabuf", VENDOR),
    refuse("aes_xts", VENDOR),
    refuse("aes_block_size", VENDOR),
    refuse("encrypt_on_tx", VENDOR),
    refuse("sig_before", VENDOR),
    refuse("data_enc_keys_number", VENDOR),
    refuse("kek_path", VENDOR),
    refuse("credentials_path", VENDOR),
    refuse("data_enc_key_app_path", VENDOR),
    refuse("sig_offload", VENDOR),
    refuse("use_ooo", VENDOR),
    refuse("unsolicited_write", VENDOR),
    refuse("congest_type", VENDOR),
    refuse("tph_mem", PCIE),
    refuse("cpu_id", PCIE),
    refuse("ph", PCIE),
];
