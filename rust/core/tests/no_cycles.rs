//! No crate has an import cycle: neither between files, nor between groups of files.
//!
//! It reads paths from the source text, in `use` items and in expressions alike.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const CRATES: [&str; 5] = [
    "rust/core",
    "rust/sim",
    "rust/binding",
    "benches/bare-reader",
    "benches/bare-server",
];

/// A path from the crate's root, which is itself empty.
type Module = Vec<String>;
type Sources = BTreeMap<Module, String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn read_sources(folder: &Path, parent: &Module, sources: &mut Sources) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent.clone();
        if !matches!(name, "lib" | "main" | "mod") {
            module.push(name.to_owned());
        }
        if path.is_dir() {
            read_sources(&path, &module, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(module, fs::read_to_string(&path).unwrap());
        }
    }
}

/// In a module of tests, `super` is the file itself, and any import is allowed.
fn without_tests(source: &str) -> String {
    let Some((before, tests)) = source.split_once("\nmod tests {\n") else {
        return source.to_owned();
    };
    let (_, after) = tests.split_once("\n}\n").unwrap_or_default();
    [before, after].join("\n")
}

/// Words, `::` and single marks, without comment lines.
fn tokens(source: &str) -> Vec<&str> {
    let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
    let mut tokens = Vec::new();
    for line in source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
    {
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next() {
            let word_length = rest.find(|next| !is_in_word(next)).unwrap_or(rest.len());
            let length = if rest.starts_with("::") {
                2
            } else {
                word_length.max(first.len_utf8())
            };
            tokens.push(&rest[..length]);
            rest = rest[length..].trim_start();
        }
    }
    tokens
}

/// Consumes one path, and lists what it names: more than one thing if it has braces.
fn read_path(tokens: &mut &[&str], mut path: Module, named: &mut Vec<Module>) {
    while let Some(&token) = tokens.split_off_first() {
        match token {
            "{" => return read_braces(tokens, &path, named),
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            name => path.push(name.to_owned()),
        }
        let Some(rest) = tokens.strip_prefix(&["::"]) else {
            break;
        };
        *tokens = rest;
    }
    named.push(path);
}

fn read_braces(tokens: &mut &[&str], prefix: &Module, named: &mut Vec<Module>) {
    while let [first, rest @ ..] = *tokens {
        match *first {
            "}" => return *tokens = rest,
            "," => *tokens = rest,
            "as" => *tokens = &rest[1..],
            _ => read_path(tokens, prefix.clone(), named),
        }
    }
}

fn imports(module: &Module, sources: &Sources) -> BTreeSet<Module> {
    let source = without_tests(&sources[module]);
    let all_tokens = tokens(&source);
    let mut rest = all_tokens.as_slice();
    let mut named = Vec::new();
    while let [_, after_first @ ..] = rest {
        if after_first.first() == Some(&"::") {
            read_path(&mut rest, module.clone(), &mut named);
        } else {
            rest = after_first;
        }
    }
    // Another crate's path names no file under this one, so it comes back to `module`.
    let file_of = |mut path: Module| {
        while !sources.contains_key(&path) && path.pop().is_some() {}
        path
    };
    named
        .into_iter()
        .map(file_of)
        .filter(|file| file != module)
        .collect()
}

/// An import also joins the two groups in which its ends part ways.
fn graph_of_groups(files: &Graph) -> Graph {
    let mut groups = Graph::new();
    for (from, targets) in files {
        for to in targets {
            if let Some(depth) = from.iter().zip(to).position(|(one, other)| one != other) {
                let targets = groups.entry(from[..=depth].to_vec()).or_default();
                targets.insert(to[..=depth].to_vec());
            }
        }
    }
    groups
}

/// Strips the modules that import nothing or that nothing imports, until only cycles are left.
fn modules_on_cycles(mut graph: Graph) -> Vec<String> {
    loop {
        let before = graph.clone();
        graph.retain(|module, targets| {
            let imports = targets.iter().any(|target| before.contains_key(target));
            imports && before.values().any(|targets| targets.contains(module))
        });
        if graph.len() == before.len() {
            return graph.keys().map(|module| module.join("::")).collect();
        }
    }
}

fn cycles(sources: &Sources) -> Vec<String> {
    let with_imports = |module: &Module| (module.clone(), imports(module, sources));
    let files: Graph = sources.keys().map(with_imports).collect();
    let groups = graph_of_groups(&files);
    let on_cycles = [files, groups].into_iter().flat_map(modules_on_cycles);
    BTreeSet::from_iter(on_cycles).into_iter().collect()
}

#[test]
fn no_crate_has_a_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for name in CRATES {
        let mut sources = Sources::new();
        read_sources(&root.join(name).join("src"), &Module::new(), &mut sources);
        let cycles = cycles(&sources);
        assert!(cycles.is_empty(), "{name} has a cycle among {cycles:?}");
    }
}

#[test]
fn each_way_of_writing_a_cycle_is_found() {
    let cycles_in = |files: &[(&str, &str)]| {
        let module = |name: &str| name.split('/').map(str::to_owned).collect();
        let files = files
            .iter()
            .map(|&(name, source)| (module(name), source.to_owned()));
        cycles(&files.collect())
    };
    let a_uses_b = ("a", "use crate::b::B;");
    for source in [
        "use crate::{c::C as D,\n a::{self, A}};",
        "fn f() { super::a::g() }",
        "\nmod tests {\n    fn f() {}\n}\nuse crate::a;",
    ] {
        assert_eq!(cycles_in(&[a_uses_b, ("b", source), ("c", "")]), ["a", "b"]);
    }
    assert!(cycles_in(&[a_uses_b, ("b", "// crate::a\nuse std::a::A;")]).is_empty());

    let parent_and_child = [("a", "pub use x::X;"), ("a/x", "use super::A;")];
    assert_eq!(cycles_in(&parent_and_child), ["a", "a::x"]);

    let only_groups = [
        ("a/x", "use crate::b::x;"),
        ("a/y", ""),
        ("b/x", ""),
        ("b/y", "use crate::a::y;"),
    ];
    assert_eq!(cycles_in(&only_groups), ["a", "b"]);
}
