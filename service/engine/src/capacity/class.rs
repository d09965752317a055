//! A resource class, as a host's account keeps it.

use crate::ids::Name;

/// Nearly every VM claims `DISK_GB`, and fetching each host's copy of that name would take a sixth
/// of a decision's time. So a short name is also kept as a number.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Class {
    /// 0 for a longer name. No name has a zero byte.
    short: u64,
    pub name: Name,
}

impl Class {
    pub fn new(name: &Name) -> Self {
        Self { short: short(name), name: name.clone() }
    }

    /// The amount of `name` in `list`.
    #[inline]
    pub fn find(list: &[(Self, u64)], name: &Name) -> Option<u64> {
        let short = short(name);
        let is_it = |class: &Self| class.short == short && (short != 0 || class.name == *name);
        list.iter().find(|(class, _)| is_it(class)).map(|(_, amount)| *amount)
    }
}

#[inline]
fn short(name: &Name) -> u64 {
    let bytes = name.as_str().as_bytes();
    if bytes.len() > 8 { 0 } else { bytes.iter().fold(0, |all, byte| all << 8 | u64::from(*byte)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_told_apart_however_long_their_names() {
        let names = ["PCPU", "VGPU", "CUSTOM_A", "CUSTOM_AB", "CUSTOM_AC", "XCUSTOM_A"];
        let names = names.map(|name| name.parse::<Name>().unwrap());
        let list: Vec<_> = names.iter().map(Class::new).zip(0..).collect();

        assert_eq!(
            names.each_ref().map(|name| Class::find(&list, name).unwrap()),
            [0, 1, 2, 3, 4, 5]
        );
        assert_eq!(Class::find(&list, &"CUSTOM_AD".parse().unwrap()), None);
    }
}
