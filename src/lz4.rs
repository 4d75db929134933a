//! Decompresses bytes from a cache server, whose stated size is not to be trusted.

/// Undoes `compress_prepend_size`. `None` if `packed` is damaged, or holds more than `most` bytes.
pub(crate) fn decompress(packed: &[u8], most: usize) -> Option<Vec<u8>> {
    // This refuses a size that so short a block could not hold.
    let (size, block) = lz4_flex::block::uncompressed_size(packed).ok()?;
    if size > most {
        return None;
    }
    // A block that ends early would otherwise pass for fewer rows, or for none.
    lz4_flex::block::decompress(block, size).ok().filter(|plain| plain.len() == size)
}

#[cfg(test)]
mod tests {
    use lz4_flex::block::compress_prepend_size;

    use super::*;

    #[test]
    fn the_densest_block_opens_up_to_the_limit() {
        let plain = vec![0; 1 << 20];
        let packed = compress_prepend_size(&plain);
        assert_eq!(decompress(&packed, plain.len() - 1), None);
        assert_eq!(decompress(&packed, plain.len()), Some(plain));
    }

    #[test]
    fn a_block_must_have_the_size_that_it_states() {
        let mut packed = compress_prepend_size(b"row");
        for size in [2u32, 4, 8 << 20, u32::MAX] {
            packed[..4].copy_from_slice(&size.to_le_bytes());
            assert_eq!(decompress(&packed, usize::MAX), None, "{size}");
        }
    }
}
