//! Imports point down only: see docs/architecture.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree};
use walkdir::WalkDir;

/// The modules of `aql`, from the bottom up. Each may import only those before it.
const LAYERS: &str = "sync names feature kinds error selector program backend runtime \
                      signal trace memory launch module graph queue stream";

/// The other crates whose modules must not import each other in a circle.
const CRATES: &str = "codeobj cpu cuda";

/// For each top-level module, the names at its crate's root that its code uses.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn aql_imports_only_lower_modules() {
    let (imports, layers) = (imports(&source(".")), LAYERS.split_whitespace());
    assert_eq!(
        BTreeSet::from_iter(imports.keys().map(String::as_str)),
        layers.clone().collect(),
        "every module needs a place in LAYERS"
    );
    for (module, names) in &imports {
        let below = BTreeSet::from_iter(layers.clone().take_while(|lower| lower != module));
        for name in names {
            let is_below = below.contains(name.as_str());
            assert!(is_below, "{module} uses crate::{name}, not a lower module");
        }
    }
}

#[test]
fn no_crate_imports_in_a_circle() {
    for name in CRATES.split_whitespace() {
        let mut imports = imports(&source(name));
        // Lower crates import what their root exports, so follow each name to its module.
        let exports = Paths::of(&parse(&source(name).join("lib.rs")), 0).found;
        for names in imports.values_mut() {
            let used = exports
                .iter()
                .filter(|path| names.contains(&path[path.len() - 1]));
            names.extend(Vec::from_iter(used.map(|path| path[0].clone())));
        }
        let circles = without_layers(imports);
        assert!(circles.is_empty(), "circle in {name}: {circles:?}");
    }
}

#[test]
fn every_way_to_name_a_module_is_seen() {
    let file = syn::parse_quote! {
        use crate::{a::{One, Two}, b};
        use super::super::c::Three as Four;
        use super::sibling;
        pub(crate) fn run() -> crate::d::Five {}
        mod tests { use super::super::sibling; use super::super::super::e::*; }
    };
    let names = Paths::of(&file, 2).root_names;
    assert_eq!(Vec::from_iter(names), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_circle_is_found() {
    let uses = |module: &str, name: &str| (module.to_owned(), BTreeSet::from([name.to_owned()]));
    let imports = [uses("a", "b"), uses("b", "a"), uses("c", "c")];
    assert_eq!(without_layers(imports.into()), ["a", "b"]);
}

/// Takes away modules that use no remaining one, for as long as there are any, and names the rest.
fn without_layers(mut imports: Imports) -> Vec<String> {
    while let Some(lowest) = imports.iter().find_map(|(module, names)| {
        let is_left = |name| name != module && imports.contains_key(name);
        (!names.iter().any(is_left)).then(|| module.clone())
    }) {
        imports.remove(&lowest);
    }
    imports.into_keys().collect()
}

fn source(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(folder)
        .join("src")
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

fn imports(source: &Path) -> Imports {
    let mut imports = Imports::new();
    let files = WalkDir::new(source)
        .into_iter()
        .map(|it| it.unwrap().into_path());
    for file in files.filter(|file| file.extension().is_some_and(|it| it == "rs")) {
        let path = file.strip_prefix(source).unwrap().with_extension("");
        let path = Vec::from_iter(path.iter().filter(|&part| part != "mod"));
        let module = path[0].to_str().unwrap();
        if !["lib", "doctests"].contains(&module) {
            let mut names = Paths::of(&parse(&file), path.len()).root_names;
            names.remove(module);
            imports.entry(module.into()).or_default().extend(names);
        }
    }
    imports
}

/// The paths in a file, but for those in a macro's arguments.
#[derive(Default)]
struct Paths {
    /// How many modules down from the crate's root the visit is.
    depth: usize,
    found: Vec<Vec<String>>,
    /// Where the paths that lead to the crate's root go on from there.
    root_names: BTreeSet<String>,
}

impl Paths {
    fn of(file: &syn::File, depth: usize) -> Self {
        let mut paths = Self {
            depth,
            ..Self::default()
        };
        paths.visit_file(file);
        paths
    }

    fn add(&mut self, path: Vec<String>) {
        let up = path.iter().take_while(|&part| part == "super").count();
        if path[0] == "crate" || up > 0 && up == self.depth {
            self.root_names.extend(path.get(up.max(1)).cloned());
        }
        self.found.push(path);
    }

    fn add_tree(&mut self, start: &[String], tree: &UseTree) {
        let then = |next: &syn::Ident| [start, &[next.to_string()]].concat();
        match tree {
            UseTree::Path(part) => self.add_tree(&then(&part.ident), &part.tree),
            UseTree::Group(list) => list.items.iter().for_each(|it| self.add_tree(start, it)),
            UseTree::Name(end) => self.add(then(&end.ident)),
            UseTree::Rename(end) => self.add(then(&end.ident)),
            UseTree::Glob(_) => self.add([start, &["*".into()]].concat()),
        }
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add(
            path.segments
                .iter()
                .map(|it| it.ident.to_string())
                .collect(),
        );
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        self.depth += 1;
        visit::visit_item_mod(self, item);
        self.depth -= 1;
    }
}
