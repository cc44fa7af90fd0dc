//! The shapes of index, all persistent.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use imbl::{OrdMap, OrdSet};

pub(super) trait Members {
    type Member;

    fn set(&mut self, member: Self::Member, is_in: bool);
}

impl<T: Ord + Clone> Members for OrdSet<T> {
    type Member = T;

    fn set(&mut self, member: T, is_in: bool) {
        drop(if is_in { self.insert(member) } else { self.remove(&member) });
    }
}

/// One to many. It is one set of pairs, because most keys have one value, and a set for each would
/// be mostly air. No pair has `None`, which is there to sort first.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Index<K: Ord + Clone, V: Ord + Clone>(OrdSet<(K, Option<V>)>);

impl<K: Ord + Clone, V: Ord + Clone> Default for Index<K, V> {
    fn default() -> Self {
        Self(OrdSet::new())
    }
}

impl<K: Ord + Clone, V: Ord + Clone> Index<K, V> {
    pub(crate) fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let start = (key.clone(), None);
        // A range allocates, so none is made for a key that has nothing.
        let first = self.0.get_next(&start).filter(|(its, _)| its == key);
        first.into_iter().flat_map(|first| {
            let pairs =
                self.0.range::<_, (K, Option<V>)>(first..).take_while(|(key, _)| *key == first.0);
            pairs.filter_map(|(_, value)| value.as_ref())
        })
    }

    /// Once for each of its values.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.iter().map(|(key, _)| key)
    }
}

impl<K: Ord + Clone, V: Ord + Clone> Members for Index<K, V> {
    type Member = (K, V);

    fn set(&mut self, (key, value): (K, V), is_in: bool) {
        self.0.set((key, Some(value)), is_in);
    }
}

/// Stands in for a long key, in an index that has every device. Two keys may share one, so what is
/// found by it must be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Digest(u64);

impl Digest {
    pub(super) fn of(key: &impl Hash) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::default().hash_one(key))
    }
}

/// Keys, by how many times each has been put in.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ranking<K: Ord + Clone> {
    counts: OrdMap<K, usize>,
    order: OrdSet<(usize, K)>,
}

impl<K: Ord + Clone> Default for Ranking<K> {
    fn default() -> Self {
        Self { counts: OrdMap::new(), order: OrdSet::new() }
    }
}

impl<K: Ord + Clone> Ranking<K> {
    pub(crate) fn rarest_first(&self) -> impl Iterator<Item = &K> {
        self.order.iter().map(|(_, key)| key)
    }
}

impl<K: Ord + Clone> Members for Ranking<K> {
    type Member = K;

    fn set(&mut self, key: K, is_in: bool) {
        let old = self.counts.get(&key).copied().unwrap_or(0);
        self.order.remove(&(old, key.clone()));
        match if is_in { old + 1 } else { old.saturating_sub(1) } {
            0 => drop(self.counts.remove(&key)),
            new => {
                self.order.insert((new, key.clone()));
                self.counts.insert(key, new);
            }
        }
    }
}
