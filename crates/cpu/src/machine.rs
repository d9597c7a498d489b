//! How much of the machine this process may use.

use std::num::NonZero;

#[cfg(target_os = "linux")]
use linux::System;
#[cfg(not(target_os = "linux"))]
use portable::System;

/// One thread for each physical core that the process may run on, within its CPU quota. At least 1.
///
/// A core's second hardware thread adds no memory bandwidth and no vector units, so it is not counted.
pub fn default_threads() -> usize {
    let logical = std::thread::available_parallelism().map_or(1, NonZero::get);
    System::current().cores().unwrap_or(logical).clamp(1, logical)
}

/// The most bytes that the process can hold: the least of RAM and, on Linux, its cgroup and resource limits.
pub fn usable_memory() -> Option<u64> {
    System::current().memory()
}

/// The processor's name, or its architecture where the system gives none.
pub fn cpu_name() -> String {
    let name = System::current().cpu_name().unwrap_or_default();
    let words: Vec<_> = name.split_whitespace().collect();
    if words.is_empty() { std::env::consts::ARCH.to_owned() } else { words.join(" ") }
}

#[cfg(not(target_os = "linux"))]
mod portable {
    use sysinfo::{CpuRefreshKind, MemoryRefreshKind};

    pub struct System(sysinfo::System);

    impl System {
        pub fn current() -> Self {
            Self(sysinfo::System::new())
        }

        pub fn cores(self) -> Option<usize> {
            sysinfo::System::physical_core_count()
        }

        pub fn memory(mut self) -> Option<u64> {
            self.0.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
            Some(self.0.total_memory()).filter(|&bytes| bytes > 0)
        }

        pub fn cpu_name(mut self) -> Option<String> {
            self.0.refresh_cpu_list(CpuRefreshKind::nothing());
            self.0.cpus().first().map(|cpu| cpu.brand().to_owned())
        }
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::{BTreeSet, HashSet};
    use std::path::{Component, Path, PathBuf};

    /// Linux as `/proc` and `/sys` show it. Whatever is missing or unreadable sets no limit.
    pub struct System {
        pub root: PathBuf,
    }

    impl System {
        pub fn current() -> Self {
            Self { root: "/".into() }
        }

        pub fn cores(&self) -> Option<usize> {
            self.physical_cores().into_iter().chain(self.cpu_quota()).min()
        }

        pub fn memory(&self) -> Option<u64> {
            let ram = self.field("proc/meminfo", "MemTotal").and_then(|text| first_number(&text));
            let limits = self.read("proc/self/limits").unwrap_or_default();
            let limit = |name| limits.lines().find_map(|line| first_number(line.strip_prefix(name)?));
            // Past `memory.high` a process is not killed, but is throttled to a crawl.
            let files = ["memory.max", "memory.high", "memory.limit_in_bytes"];
            let groups = self.cgroups("memory");
            let caps = groups.iter().flat_map(|group| files.map(|file| self.number(group.join(file)))).flatten();
            // Version 1 writes "no limit" as a number near 2^63.
            let caps = caps.filter(|&bytes| bytes < 1 << 62);
            caps.chain(ram.map(|kibibytes| kibibytes.saturating_mul(1024)))
                .chain(limit("Max address space"))
                .chain(limit("Max data size"))
                .min()
        }

        pub fn cpu_name(&self) -> Option<String> {
            ["model name", "Model", "Hardware", "cpu"].iter().find_map(|key| self.field("proc/cpuinfo", key))
        }

        fn physical_cores(&self) -> Option<usize> {
            let allowed = self.field("proc/self/status", "Cpus_allowed_list").and_then(|list| cpu_list(&list));
            let online = self.read("sys/devices/system/cpu/online").and_then(|list| cpu_list(&list));
            let usable = allowed.into_iter().chain(online).reduce(|allowed, online| &allowed & &online)?;
            let core_of = |cpu: u16| {
                let siblings = self.read(format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
                siblings.and_then(|list| cpu_list(&list)?.first().copied()).unwrap_or(cpu)
            };
            Some(usable.into_iter().map(core_of).collect::<HashSet<_>>().len()).filter(|&cores| cores > 0)
        }

        /// Rounded down: threads that overrun a quota are all stopped until its period ends.
        fn cpu_quota(&self) -> Option<usize> {
            let quota_of = |group: PathBuf| {
                let (quota, period) = match self.read(group.join("cpu.max")) {
                    Some(text) => text.split_once(' ').map(|(a, b)| (first_number(a), first_number(b)))?,
                    None => (self.number(group.join("cpu.cfs_quota_us")), self.number(group.join("cpu.cfs_period_us"))),
                };
                usize::try_from(quota?.checked_div(period?)?.max(1)).ok()
            };
            self.cgroups("cpu").into_iter().filter_map(quota_of).min()
        }

        /// The folders of the process's cgroup and its visible ancestors, in every hierarchy that may hold `controller`.
        fn cgroups(&self, controller: &str) -> Vec<PathBuf> {
            let memberships = self.read("proc/self/cgroup").unwrap_or_default();
            let mounts = self.read("proc/self/mountinfo").unwrap_or_default();
            let lists_controller = |list: &str| list.split(',').any(|name| name == controller);
            let folders_under = |mount: &str| {
                let (place, filesystem) = mount.split_once(" - ")?;
                let unified = match filesystem.split(' ').collect::<Vec<_>>()[..] {
                    ["cgroup2", ..] => true,
                    ["cgroup", _, options, ..] if lists_controller(options) => false,
                    _ => return None,
                };
                let group = memberships.lines().find_map(|line| {
                    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                    (if unified { controllers.is_empty() } else { lists_controller(controllers) }).then_some(path)
                })?;
                // A container mounts only its own part of the hierarchy, which begins at `subtree`.
                let mut paths = place.split(' ').skip(3).map(unescape);
                let (subtree, mount_point) = (paths.next()?, PathBuf::from(paths.next()?));
                let below = Path::new(group).strip_prefix(subtree).ok()?;
                let inside = below.components().all(|part| part != Component::ParentDir);
                let mount_point = mount_point.strip_prefix("/").ok()?;
                inside.then(|| below.ancestors().map(|level| mount_point.join(level)).collect::<Vec<_>>())
            };
            mounts.lines().filter_map(folders_under).flatten().collect()
        }

        fn read(&self, path: impl AsRef<Path>) -> Option<String> {
            std::fs::read(self.root.join(path)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        }

        fn number(&self, path: PathBuf) -> Option<u64> {
            first_number(&self.read(path)?)
        }

        /// The value on the first `key: value` line of a file.
        fn field(&self, path: &str, key: &str) -> Option<String> {
            let text = self.read(path)?;
            let (_, value) =
                text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key)?;
            Some(value.trim().to_owned())
        }
    }

    /// `None` for the kernel's spellings of no limit: `max`, `unlimited` and `-1`.
    fn first_number(text: &str) -> Option<u64> {
        text.split_whitespace().next()?.parse().ok()
    }

    /// Parses a list such as `0-3,8`.
    fn cpu_list(text: &str) -> Option<BTreeSet<u16>> {
        let mut cpus = BTreeSet::new();
        for range in text.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
        }
        Some(cpus)
    }

    /// Undoes the four octal escapes of `mountinfo`.
    fn unescape(path: &str) -> String {
        path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;
    const UNIFIED: (&str, &str) = ("proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n");

    /// The cores and memory of a machine with 16 GiB and 8 cores of two threads each, with `files` laid over it.
    fn limits(files: &[(&str, &str)]) -> (usize, u64) {
        let folder = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = folder.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree:         1024 kB\n");
        write("sys/devices/system/cpu/online", "0-15\n");
        for cpu in 0..16 {
            let siblings = format!("{},{}\n", cpu % 8, cpu % 8 + 8);
            write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"), &siblings);
        }
        files.iter().for_each(|(path, text)| write(path, text));
        let system = System { root: folder.path().into() };
        (system.cores().unwrap(), system.memory().unwrap())
    }

    #[test]
    fn sibling_threads_within_the_affinity_mask_count_once() {
        for (mask, cores) in [("0-15", 8), ("0-7", 8), ("0-1,8-9", 2), ("3,12", 2), ("5", 1), ("0-239", 8), ("x", 8)] {
            let status = format!("Cpus_allowed:\tff\nCpus_allowed_list:\t{mask}\n");
            assert_eq!(limits(&[("proc/self/status", &status)]), (cores, 16 * GIB), "{mask}");
        }
    }

    #[test]
    fn cpus_without_a_topology_are_cores_of_their_own() {
        assert_eq!(limits(&[("sys/devices/system/cpu/online", "0,8,20-22\n")]).0, 4);
    }

    #[test]
    fn the_tightest_ancestor_limits_a_version_2_group() {
        let files = [
            UNIFIED,
            ("proc/self/cgroup", "0::/pods/pod:1/app\n"),
            ("cg/pods/cpu.max", "600000 100000\n"),
            ("cg/pods/memory.max", "2147483648\n"),
            ("cg/pods/pod:1/cpu.max", "175000 50000\n"),
            ("cg/pods/pod:1/memory.max", "4294967296\n"),
            ("cg/pods/pod:1/app/cpu.max", "max 100000\n"),
            ("cg/pods/pod:1/app/memory.max", "max\n"),
            ("cg/pods/other/cpu.max", "100000 100000\n"),
        ];
        assert_eq!(limits(&files), (3, 2 * GIB));
    }

    #[test]
    fn a_container_sees_its_limits_at_the_mount_point() {
        let limited = [UNIFIED, ("cg/cpu.max", "50000 100000\n"), ("cg/memory.high", "1073741824\n")];
        assert_eq!(limits(&[&limited[..], &[("proc/self/cgroup", "0::/\n")]].concat()), (1, GIB));
        assert_eq!(limits(&[&limited[..], &[("proc/self/cgroup", "0::/../elsewhere\n")]].concat()), (8, 16 * GIB));
    }

    #[test]
    fn version_1_hierarchies_are_found_by_their_mounts() {
        let mounts = "1 0 0:1 /docker/a\\134x2db /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/my\\040memory rw master:9 - cgroup cgroup rw,memory\n\
                      4 0 0:4 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        let files = [
            ("proc/self/mountinfo", mounts),
            ("proc/self/cgroup", "5:cpuset:/\n4:memory:/a/b\n3:cpu,cpuacct:/docker/a\\x2db/job\n0::/\n"),
            ("cg/cpu,cpuacct/cpu.cfs_quota_us", "400000\n"),
            ("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("cg/cpu,cpuacct/job/cpu.cfs_quota_us", "-1\n"),
            ("cg/cpu,cpuacct/job/cpu.cfs_period_us", "100000\n"),
            ("cg/cpuset/cpu.max", "100000 100000\n"),
            ("cg/my memory/a/memory.limit_in_bytes", "3221225472\n"),
            ("cg/my memory/a/b/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limits(&files), (4, 3 * GIB));
    }

    #[test]
    fn loose_or_garbled_limits_change_nothing() {
        for (cpu, memory) in [("6400000 100000", "99999999999"), ("100 0", ""), ("", "lots")] {
            let files = [UNIFIED, ("proc/self/cgroup", "0::/\n"), ("cg/cpu.max", cpu), ("cg/memory.max", memory)];
            assert_eq!(limits(&files), (8, 16 * GIB));
        }
    }

    #[test]
    fn the_soft_limit_on_address_space_counts() {
        for (soft, bytes) in [("5368709120", 5 * GIB), ("unlimited", 16 * GIB)] {
            let table =
                format!("Max stack size  8388608  unlimited  bytes\nMax address space  {soft}  unlimited  bytes\n");
            assert_eq!(limits(&[("proc/self/limits", &table)]).1, bytes);
        }
    }

    #[test]
    fn a_system_without_proc_says_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let system = System { root: folder.path().into() };
        assert_eq!((system.cores(), system.memory(), system.cpu_name()), (None, None, None));
    }

    #[test]
    fn the_name_is_the_first_processors() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("proc")).unwrap();
        let text = "cpu family\t: 25\nmodel\t\t: 17\nmodel name\t: AMD EPYC 9654\n\nmodel name\t: other\n";
        std::fs::write(folder.path().join("proc/cpuinfo"), text).unwrap();
        assert_eq!(System { root: folder.path().into() }.cpu_name().unwrap(), "AMD EPYC 9654");
    }

    #[test]
    fn this_machine_has_threads_memory_and_a_name() {
        assert!(default_threads() <= std::thread::available_parallelism().unwrap().get());
        assert!(usable_memory().unwrap() > 1 << 20);
        assert!(!cpu_name().is_empty());
    }
}
