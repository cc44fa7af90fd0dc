//! One copy of a value that a large site repeats many thousands of times, such as a name.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use internment::ArcIntern;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// What can be interned.
pub trait Value: Eq + Hash + Send + Sync + 'static {}

impl<T: Eq + Hash + Send + Sync + 'static> Value for T {}

/// One pointer, which sorts, hashes, prints and is stored as its value is. The value is freed with
/// the last of them.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Interned<T: Value>(ArcIntern<T>);

impl<T: Value> From<T> for Interned<T> {
    fn from(value: T) -> Self {
        Self(ArcIntern::new(value))
    }
}

impl<T: Value> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Value + Ord> Ord for Interned<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { T::cmp(self, other) }
    }
}

impl<T: Value + Ord> PartialOrd for Interned<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Not by its address, so that a seed gives the same run every time.
impl<T: Value> Hash for Interned<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        T::hash(self, state);
    }
}

impl<T: Value + fmt::Debug> fmt::Debug for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Value + fmt::Display> fmt::Display for Interned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T: Value + Serialize> Serialize for Interned<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        T::serialize(self, out)
    }
}

impl<'de, T: Value + Deserialize<'de>> Deserialize<'de> for Interned<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::deserialize(input).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_share_one_copy_until_the_last_has_gone() {
        #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        struct Word(String);

        let read = |text| serde_json::from_str::<Interned<Word>>(text).unwrap();
        let mut words = [r#""b""#, r#""a""#, r#""b""#].map(read);
        words.sort();
        assert_eq!(serde_json::to_string(&words).unwrap(), r#"["a","b","b"]"#);
        assert_eq!(ArcIntern::<Word>::num_objects_interned(), 2);
        drop(words);
        assert_eq!(ArcIntern::<Word>::num_objects_interned(), 0);
    }
}
