//! What must hold for any input at all. The property tests and the fuzzer share it.

use aql_codeobj::{CodeObject, Reader};

pub(crate) const MEMORY_LIMIT: u64 = 16 << 20;

/// Reads `file` every way there is, and returns whether it was accepted.
pub(crate) fn check(file: &[u8]) -> bool {
    let reader = Reader::new(file).memory_limit(MEMORY_LIMIT);
    let gpu = "gfx1100".parse().unwrap();
    for object in reader.select(gpu).unwrap_or_default() {
        assert!(object.target().runs_on(gpu));
    }
    let objects = reader.objects().map_err(|error| error.to_string());
    objects.iter().flatten().for_each(check_object);
    objects.is_ok()
}

fn check_object(object: &CodeObject) {
    let size = object.image_size();
    assert!(size <= CodeObject::MAX_IMAGE_SIZE);
    for global in object.globals() {
        assert!(global.offset() + global.size() <= size);
    }
    for kernel in object.kernels() {
        // Following its references must not panic.
        object.fingerprint(kernel);
        assert!(!kernel.code().is_empty() && kernel.code().end <= size);
        assert!(kernel.descriptor_offset() + 64 <= size);
        let parameters = kernel.parameters().iter().map(|p| p.offset() + p.size());
        let hidden = kernel
            .hidden_arguments()
            .iter()
            .map(|h| h.offset() + h.size());
        assert!(
            parameters
                .chain(hidden)
                .all(|end| end <= kernel.kernarg_size())
        );
    }
    if size <= 1 << 20
        && let Ok(image) = object.image(1 << 40)
    {
        assert_eq!(image.len() as u64, size);
    }
}
