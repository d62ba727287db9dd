//! The bytes that an HSA packet processor reads.
