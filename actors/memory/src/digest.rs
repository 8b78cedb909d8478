//! The digest that identifies memories, so that none is stored twice.

use ghostswarm_store::memory::items::Digest;
use sha2::{Digest as _, Sha256};

/// Hashes a sequence of parts. Each part is prefixed with its length, so that different splits give
/// different digests.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Digest {
    let hash = parts.into_iter().fold(Sha256::new(), |hash, part| {
        hash.chain_update((part.as_ref().len() as u64).to_le_bytes()).chain_update(part)
    });
    let hash = hash.finalize();
    std::array::from_fn(|index| hash[index])
}
