//! The outline of a PTX file.

use super::text::{Tokens, declared_names, is_name, number};
use std::collections::{BTreeSet, HashMap, HashSet};

/// Where kernels/aql.h reads the grid's size along each axis, and then its number of dimensions.
pub(super) const GRID_REGISTERS: [&str; 4] = ["%envreg28", "%envreg29", "%envreg30", "%envreg31"];

/// What follows each id that kernels/aql.h reads.
const HEADER_MARK: &str = "; // aql.h";

/// The qualifiers of a load that sees what others write meanwhile.
const FRESH: [&str; 5] = ["volatile", "relaxed", "acquire", "cv", "cg"];

/// How the names of the registers that tell the time start.
const CLOCKS: [&str; 2] = ["%clock", "%globaltimer"];

/// How the names of the math library's tables start, which nothing ever writes.
const TABLES: &str = "__cudart_";

/// The PTX version and the GPU generation that a file asks for, ordered by how much they ask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Dialect {
    pub(super) version: (u32, u32),
    /// As in 90 for `sm_90` or `sm_90a`.
    pub(super) target: u32,
}

/// What a function's body has that bears on how it can be launched.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Uses {
    /// An instruction by which the lanes of a warp exchange values.
    pub(crate) lanes: bool,
    /// One of the [`GRID_REGISTERS`].
    pub(crate) grid: bool,
    /// `%tid`, read as kernels/aql.h does.
    header_ids: bool,
    /// `%tid`, `%ntid` or `%ctaid`, read in any other way.
    other_ids: bool,
    /// Any register that tells a work-item from others, those included.
    place: bool,
    /// `%tid.y`.
    pub(super) rows: bool,
    /// A variable of the file, or a function that the driver provides.
    globals: bool,
    /// An instruction by which it could watch memory, or the time.
    polls: bool,
    /// `%nctaid`.
    pub(super) block_counts: bool,
    /// `%nclusterid`, or the instruction that takes over a block that has not started.
    pub(super) cluster_counts: bool,
}

impl Uses {
    /// Adds what a function that is called uses.
    fn include(&mut self, called: Self) {
        self.lanes |= called.lanes;
        self.grid |= called.grid;
        self.header_ids |= called.header_ids;
        self.other_ids |= called.other_ids;
        self.place |= called.place;
        self.globals |= called.globals;
        self.polls |= called.polls;
        self.block_counts |= called.block_counts;
        self.cluster_counts |= called.cluster_counts;
    }
}

/// A kernel or a device function.
#[derive(Debug, Default)]
pub(crate) struct Function<'t> {
    pub(crate) name: &'t str,
    /// Without their parentheses; `None` if there are none of those either.
    pub(super) parameters: Option<&'t str>,
    pub(crate) required_workgroup: Option<[u32; 3]>,
    /// Without its braces.
    pub(super) body: &'t str,
    pub(crate) uses: Uses,
    /// What each of its calls names: a function, an alias or a register.
    callees: Vec<&'t str>,
    /// The tokens that read one of the [`GRID_REGISTERS`], and which.
    pub(super) grid_reads: Vec<(&'t str, usize)>,
    pub(super) has_shared: bool,
}

impl<'t> Function<'t> {
    /// Reads what follows `.entry` or `.func`. The name of a prototype comes back as an `Err`.
    fn read(tokens: &mut Tokens<'t>, globals: &BTreeSet<&str>) -> Option<Result<Self, &'t str>> {
        let mut function = Self::default();
        loop {
            match tokens.next()? {
                ";" => return Some(Err(function.name)),
                "{" => break,
                "(" if function.name.is_empty() => drop(tokens.until(")")?),
                "(" => function.parameters = Some(tokens.until(")")?),
                ".pragma" => drop(tokens.until(";")?),
                ".reqntid" => {
                    let mut sizes = [1; 3];
                    for size in &mut sizes {
                        *size = number(tokens.next()?)?;
                        if !tokens.skip_if(",") {
                            break;
                        }
                    }
                    function.required_workgroup = Some(sizes);
                }
                name if function.name.is_empty() && is_name(name) => function.name = name,
                _ => {}
            }
        }
        function.read_body(tokens, globals)?;
        Some(Ok(function))
    }

    /// One pass over the tokens, since this is on the path of every load.
    fn read_body(&mut self, tokens: &mut Tokens<'t>, globals: &BTreeSet<&str>) -> Option<()> {
        let (text, mut depth) = (tokens.0, 1);
        while depth > 0 {
            let token = tokens.next()?;
            // Most tokens are marks or ordinary registers.
            if matches!(
                token.as_bytes(),
                [b',' | b'[' | b']'] | [b'%', b'r' | b'p' | b'f', ..]
            ) {
                continue;
            }
            self.uses.place |= token.starts_with("%lane") || token == "%warpid";
            let dot = token.bytes().position(|byte| byte == b'.');
            match &token[..dot.unwrap_or(token.len())] {
                "{" => depth += 1,
                "}" => depth -= 1,
                "call" => {
                    if tokens.skip_if("(") {
                        tokens.until(")")?;
                        tokens.skip_if(",");
                    }
                    self.callees
                        .extend(tokens.peek().filter(|target| is_name(target)));
                }
                "" => {
                    self.has_shared |= token == ".shared";
                    self.uses.globals |= matches!(token, ".global" | ".const");
                }
                "atom" | "fence" | "membar" | "nanosleep" | "multimem" | "suld" => {
                    self.uses.polls = true
                }
                _ if CLOCKS.iter().any(|clock| token.starts_with(clock)) => self.uses.polls = true,
                "ld" => self.uses.polls |= token.split('.').any(|part| FRESH.contains(&part)),
                "%nctaid" => self.uses.block_counts = true,
                "%nclusterid" | "clusterlaunchcontrol" => self.uses.cluster_counts = true,
                "shfl" | "vote" | "match" | "redux" | "elect" | "mma" | "wmma" | "wgmma"
                | "ldmatrix" | "stmatrix" | "movmatrix" => self.uses.lanes |= token.contains('.'),
                stem @ ("%tid" | "%ntid" | "%ctaid") => {
                    let as_header = tokens.0.starts_with(HEADER_MARK);
                    self.uses.header_ids |= as_header && stem == "%tid";
                    self.uses.other_ids |= !as_header;
                    self.uses.place = true;
                    self.uses.rows |= token == "%tid.y";
                }
                _ if token.starts_with("%envreg") => {
                    let register = GRID_REGISTERS.iter().position(|&name| name == token);
                    self.grid_reads.extend(register.map(|which| (token, which)));
                }
                _ => self.uses.globals |= globals.contains(token),
            }
        }
        self.uses.grid = !self.grid_reads.is_empty();
        self.body = &text[..text.len() - tokens.0.len() - 1];
        Some(())
    }
}

/// Everything that a PTX file declares.
#[derive(Debug, Default)]
pub(crate) struct Module<'t> {
    pub(super) text: &'t str,
    pub(super) dialect: Dialect,
    /// The tokens that say so.
    pub(super) version: &'t str,
    pub(super) target: &'t str,
    pub(crate) kernels: Vec<Function<'t>>,
    functions: HashMap<&'t str, Function<'t>>,
    /// The functions that the driver provides, such as `vprintf`.
    externals: HashSet<&'t str>,
    /// What a call through a pointer or an alias may reach, which is any function.
    used_by_any: Uses,
    /// The declaration of each variable in shared memory, by name.
    pub(super) shared: HashMap<&'t str, &'t str>,
    /// The names of the global and constant variables.
    pub(crate) globals: Vec<&'t str>,
    /// The statements that declare them.
    pub(super) global_declarations: Vec<&'t str>,
}

impl<'t> Module<'t> {
    /// Outlines `text`, unless it is not 64-bit PTX or breaks off. Only the driver judges the rest.
    pub(crate) fn read(text: &'t str) -> Option<Self> {
        let (mut tokens, mut address_size) = (Tokens(text), "");
        let mut module = Self {
            text,
            ..Self::default()
        };
        // The names that count for `Uses::globals`. Each is declared before it is used.
        let mut globals = BTreeSet::new();
        while let Some(token) = tokens.next() {
            match token {
                ".version" => module.version = tokens.next()?,
                ".target" => module.target = tokens.next()?,
                ".address_size" => address_size = tokens.next()?,
                ".entry" => module
                    .kernels
                    .extend(Function::read(&mut tokens, &globals)?),
                ".extern" if tokens.skip_if(".func") => {
                    let name = Function::read(&mut tokens, &globals)?.err();
                    module.externals.extend(name);
                    globals.extend(name);
                }
                ".func" => {
                    if let Ok(function) = Function::read(&mut tokens, &globals)? {
                        module.used_by_any.include(function.uses);
                        module.functions.insert(function.name, function);
                    }
                }
                ".global" | ".const" => {
                    let declaration = tokens.until(";")?;
                    module.globals.extend(declared_names(declaration));
                    globals
                        .extend(declared_names(declaration).filter(|it| !it.starts_with(TABLES)));
                    module.global_declarations.push(declaration);
                }
                ".shared" => {
                    let declaration = tokens.until(";")?;
                    module
                        .shared
                        .extend(declared_names(declaration).map(|name| (name, declaration)));
                }
                "{" => drop(tokens.until("}")?),
                _ => {}
            }
        }
        // A function that only may be called is no proof of how a kernel was written.
        module.used_by_any.header_ids = false;
        let (major, minor) = module.version.split_once('.')?;
        module.dialect = Dialect {
            version: (number(major)?, number(minor)?),
            target: number(module.target.trim_matches(|c: char| !c.is_ascii_digit()))?,
        };
        (address_size == "64").then_some(module)
    }

    /// What the functions that `kernel` calls use, directly or through others.
    pub(crate) fn used_by_callees(&self, kernel: &Function<'t>) -> Uses {
        let (mut uses, mut seen, mut names) =
            (Uses::default(), HashSet::new(), kernel.callees.clone());
        while let Some(name) = names.pop() {
            match self.functions.get(name) {
                Some(function) if seen.insert(name) => {
                    uses.include(function.uses);
                    names.extend(&function.callees);
                }
                None if !self.externals.contains(name) => uses.include(self.used_by_any),
                _ => {}
            }
        }
        uses
    }

    pub(crate) fn may_use_globals(&self, kernel: &Function<'t>) -> bool {
        kernel.uses.globals || self.used_by_callees(kernel).globals
    }

    /// Whether `kernel` may wait for the host, another kernel or a moment in time.
    pub(crate) fn may_poll(&self, kernel: &Function<'t>) -> bool {
        kernel.uses.polls || self.used_by_callees(kernel).polls
    }

    /// Whether `kernel` was written against kernels/aql.h, and so expects partial workgroups.
    pub(crate) fn expects_partial_workgroups(&self, kernel: &Function<'t>) -> bool {
        let (own, called) = (kernel.uses, self.used_by_callees(kernel));
        own.grid || (own.header_ids || called.header_ids) && !(own.other_ids || called.other_ids)
    }

    /// Whether all of `kernel`'s work-items do the same, so that none can miss another.
    pub(crate) fn is_uniform(&self, kernel: &Function<'t>) -> bool {
        let is_uniform = |uses: Uses| !(uses.place || uses.lanes);
        is_uniform(kernel.uses) && is_uniform(self.used_by_callees(kernel))
    }

    /// Whether `kernel` gives no sign that its work-items depend on each other, or expects some to
    /// be missing. The group memory that it uses may be another sign.
    pub(crate) fn tolerates_ragged_grids(&self, kernel: &Function<'t>) -> bool {
        let exchanges = kernel.uses.lanes || self.used_by_callees(kernel).lanes;
        self.expects_partial_workgroups(kernel)
            || !(exchanges || kernel.has_shared || kernel.required_workgroup.is_some())
    }
}
