//! Reads a safetensors file in small parts, where candle would hold all of it twice.

use std::{
    collections::HashMap,
    fs::File,
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Device, Tensor};
use serde::Deserialize;

const MAX_HEADER_BYTES: u64 = 1 << 20;
const READ_AT_ONCE: usize = 1 << 16;

pub struct Weights {
    file: File,
    /// Where the header ends, from which offsets count.
    start: u64,
    entries: HashMap<String, Entry>,
}

/// One entry of the header. The defaults let its metadata entry parse too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (u64, u64),
}

impl Weights {
    pub fn open(path: &Path) -> Result<Self> {
        let (mut file, mut length) = (File::open(path)?, [0; 8]);
        file.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        ensure!(length <= MAX_HEADER_BYTES, "it has no safetensors header");
        let mut header = vec![0; length as usize];
        file.read_exact(&mut header)?;
        let entries: HashMap<String, Entry> = serde_json::from_slice(&header)?;
        let (start, size) = (8 + length, file.metadata()?.len());
        let is_whole =
            entries.values().all(|entry| entry.data_offsets.1 <= size.saturating_sub(start));
        ensure!(is_whole, "it is cut short");
        Ok(Self { file, start, entries })
    }

    /// Every tensor, by name. They share one block of memory, which the system gets back when they
    /// are dropped; the allocator would keep most of many small ones.
    pub fn tensors(&self) -> Result<HashMap<String, Tensor>> {
        let entries = || self.entries.iter().filter(|(_, entry)| !entry.dtype.is_empty());
        let count = |entry: &Entry| entry.shape.iter().product::<usize>();
        let total = entries().map(|(_, entry)| count(entry)).sum();
        ensure!(total as u64 <= self.file.metadata()?.len(), "its tensors do not fit in it");
        let (mut block, mut starts) = (Vec::with_capacity(total), Vec::new());
        for (_, entry) in entries() {
            starts.push(block.len());
            for skip in (0..count(entry)).step_by(READ_AT_ONCE) {
                block.append(&mut self.read(entry, skip, READ_AT_ONCE.min(count(entry) - skip))?);
            }
        }
        let block = Tensor::from_vec(block, total, &Device::Cpu)?;
        let view = |((name, entry), start): ((&String, &Entry), usize)| {
            Ok((name.clone(), block.narrow(0, start, count(entry))?.reshape(&entry.shape[..])?))
        };
        entries().zip(starts).map(view).collect()
    }

    fn read(&self, entry: &Entry, skip: usize, count: usize) -> Result<Vec<f32>> {
        let dtype = match entry.dtype.as_str() {
            "F32" => DType::F32,
            "F16" => DType::F16,
            "BF16" => DType::BF16,
            other => bail!("its weights are {other}, not floating point"),
        };
        let ((from, to), size) = (entry.data_offsets, dtype.size_in_bytes());
        ensure!(((skip + count) * size) as u64 <= to.saturating_sub(from), "a tensor is cut short");
        let (mut file, mut bytes) = (&self.file, vec![0; count * size]);
        file.seek(SeekFrom::Start(self.start + from + (skip * size) as u64))?;
        file.read_exact(&mut bytes)?;
        let values = Tensor::from_raw_buffer(&bytes, dtype, &[count], &Device::Cpu)?;
        Ok(values.to_dtype(DType::F32)?.to_vec1()?)
    }
}
