//! What a storage layout can deliver, and what a target needs. All of it is arithmetic on link rates.
//!
//! Drives and NICs add up, and then everything crosses the shared links, if there are any.

use laneyard_api::{
    LinkShape, Number, PartEstimate, SizeEstimate, SizeRequest, SizedPart, Throughput, count_of,
};

use crate::line_rate;

const DRIVE_LINK: LinkShape = LinkShape { generation: 5, lanes: 4 };
const LINK: LinkShape = LinkShape { generation: 5, lanes: 16 };
const NIC_GIGABITS: u32 = 400;

/// What one device carries, and why no more.
fn narrower(link: LinkShape, own: Option<(u64, String)>) -> (u64, String) {
    let link = (line_rate(link.into()).unwrap_or(1), format!("{link} link"));
    own.filter(|own| own.0 < link.0).unwrap_or(link)
}

fn parts(request: &SizeRequest) -> [PartEstimate; 4] {
    let (link, gigabits) =
        (request.link.unwrap_or(LINK), request.nic_gigabits.map_or(NIC_GIGABITS, Number::get));
    let rating = request.drive_rate.map(|rate| (rate.0, "rating".to_owned()));
    let port = (u64::from(gigabits) * 125_000_000, format!("{gigabits} Gb/s port"));
    let appetite = request.per_gpu.map(|rate| (rate.0, "rate asked for".to_owned()));
    [
        (
            SizedPart::Drives,
            request.drives,
            narrower(request.drive_link.unwrap_or(DRIVE_LINK), rating),
        ),
        (SizedPart::Nics, request.nics, narrower(link, Some(port))),
        (SizedPart::Links, request.links, narrower(link, None)),
        (SizedPart::Gpus, None, narrower(link, appetite)),
    ]
    .map(|(part, count, (each, limit))| {
        let count = count.map(|it| u64::from(it.get())).filter(|it| *it > 0);
        PartEstimate {
            part,
            limit,
            each_bytes_per_second: each,
            count,
            bytes_per_second: count.map(|count| count * each),
            needed: request.target.map(|target| target.0.div_ceil(each)),
        }
    })
}

/// "8 drives".
fn some(count: u64, part: &PartEstimate) -> String {
    let noun = match part.part {
        SizedPart::Drives => "drive",
        SizedPart::Nics => "NIC",
        SizedPart::Links => "shared link",
        SizedPart::Gpus => "GPU",
    };
    count_of(count, noun)
}

/// What to add to a layout that falls short.
fn remedy(target: Throughput, [drives, nics, links, _]: &[PartEstimate; 4]) -> String {
    let supply: u64 = [drives, nics].iter().filter_map(|it| it.bytes_per_second).sum();
    let more = |part: &PartEstimate, has: u64| {
        let count = target.0.checked_sub(has)?.div_ceil(part.each_bytes_per_second);
        Some(some(count, part).replacen(' ', " more ", 1)).filter(|_| count > 0)
    };
    let storage = more(drives, supply).zip(more(nics, supply)).map(|(a, b)| format!("{a}, or {b}"));
    let links = links.bytes_per_second.and_then(|has| more(links, has));
    storage.into_iter().chain(links).collect::<Vec<_>>().join("; and ")
}

/// # Errors
/// If the request asks nothing.
pub fn size(request: &SizeRequest) -> Result<SizeEstimate, &'static str> {
    let all = parts(request);
    let [drives, nics, links, gpus] = &all;
    let supply = [drives, nics].iter().filter_map(|it| it.bytes_per_second).reduce(|a, b| a + b);
    if supply.is_none() && request.target.is_none() {
        return Err(
            "give drives or NICs to learn what they can feed, or a target to learn what it needs",
        );
    }
    let delivered = supply.map(|supply| supply.min(links.bytes_per_second.unwrap_or(supply)));
    let narrowest = if delivered < supply { vec![links] } else { vec![drives, nics] };
    let narrowest: Vec<_> = narrowest.into_iter().filter_map(|it| Some((it.count?, it))).collect();
    let is_starved = request.per_gpu.is_some_and(|rate| rate.0 > gpus.each_bytes_per_second);
    let gpus_fed = (delivered.zip(request.per_gpu))
        .map(|(all, each)| if is_starved { 0 } else { all / each.0 });
    let meets_target = delivered.zip(request.target).map(|(all, target)| all >= target.0);

    let mut conclusions = Vec::new();
    if let Some(delivered) = delivered {
        let named =
            narrowest.iter().map(|(count, it)| format!("{} ({})", some(*count, it), it.limit));
        let named = named.collect::<Vec<_>>().join(" and ");
        let rate = Throughput(delivered);
        conclusions.push(format!(
            "This layout can deliver an estimated {rate} at most. The bottleneck is {named}."
        ));
    }
    conclusions.extend(request.per_gpu.and_then(|each| match gpus_fed {
        _ if is_starved => Some(format!(
            "No GPU can read {each}: its {} carries an estimated {}.",
            gpus.limit,
            Throughput(gpus.each_bytes_per_second)
        )),
        fed => Some(format!("That feeds {} at {each} each.", some(fed?, gpus))),
    }));
    if let Some(target) = request.target {
        conclusions.extend(meets_target.map(|is_met| match is_met {
            true => format!("It is enough for {target}."),
            false => format!("It cannot give {target}. That takes {}.", remedy(target, &all)),
        }));
        let [drives, nics, links, gpus] =
            all.each_ref().map(|it| some(it.needed.unwrap_or_default(), it));
        conclusions.push(format!(
            "In all, {target} needs an estimated {drives} or {nics}, with {gpus} or more to read it, and \
             {links} wherever it leaves a switch."
        ));
    }
    let bottleneck = narrowest.iter().map(|(_, it)| it.part).collect();
    Ok(SizeEstimate {
        parts: all.to_vec(),
        estimated_bytes_per_second: delivered,
        bottleneck,
        gpus_fed,
        meets_target,
        conclusions,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(layout: &str) -> SizeEstimate {
        size(&laneyard_api::document::read(format!("{{{layout}}}").as_bytes()).unwrap()).unwrap()
    }

    /// In hundreds of megabytes a second.
    fn delivered(estimate: &SizeEstimate) -> u64 {
        (estimate.estimated_bytes_per_second.unwrap() + 50_000_000) / 100_000_000
    }

    /// A Gen5 lane is 32 GT/s x 128/130 / 8 = 3.938 GB/s, and 256 of each 280 bytes are payload: 3.601.
    /// So x4 is 14.40 and x16 is 57.61; 400 Gb/s is 50.
    #[test]
    fn eight_gen5_drives_cannot_give_200_gb_a_second() {
        let it = estimate("drives: 8, target: 200GB/s, per_gpu: 2GB/s");
        assert_eq!((delivered(&it), it.gpus_fed, it.meets_target), (1152, Some(57), Some(false)));
        assert_eq!(it.bottleneck, [SizedPart::Drives]);
        // 200 / 14.40 = 13.9, 200 / 50 = 4, 200 / 57.61 = 3.5 and 200 / 2 = 100.
        assert_eq!(
            it.parts.iter().map(|it| it.needed.unwrap()).collect::<Vec<_>>(),
            [14, 4, 4, 100]
        );
        // 84.8 are missing: 5.9 drives, or 1.7 NICs.
        assert_eq!(
            it.conclusions[2],
            "It cannot give 200 GB/s. That takes 6 more drives, or 2 more NICs."
        );
        for (layout, is_enough) in [
            ("drives: 13", false),
            ("drives: 14", true),
            ("drives: 8, nics: 1", false),
            ("drives: 8, nics: 2", true),
            ("nics: 4", true),
        ] {
            assert_eq!(
                estimate(&format!("{layout}, target: 200GB/s")).meets_target,
                Some(is_enough),
                "{layout}"
            );
        }
    }

    #[test]
    fn the_narrowest_part_is_named() {
        let it = estimate("drives: 16, links: 2, target: 200GB/s");
        assert_eq!((delivered(&it), &it.bottleneck[..]), (1152, &[SizedPart::Links][..]));
        assert!(
            it.conclusions[1].ends_with("That takes 2 more shared links."),
            "{:?}",
            it.conclusions
        );

        // 200 Gb/s is 25 GB/s, and a Gen4 x16 link holds a 400 Gb/s port to 28.8.
        assert_eq!(delivered(&estimate("nics: 1, nic_gigabits: 200")), 250);
        let it = estimate("nics: 2, link: gen4x16");
        assert_eq!((delivered(&it), it.parts[1].limit.as_str()), (576, "Gen4 x16 link"));

        // A rating counts only while it is below the link: 7.2 for Gen4 x4.
        assert_eq!(delivered(&estimate("drives: 4, drive_link: gen4x4, drive_rate: 6.5GB/s")), 260);
        assert_eq!(delivered(&estimate("drives: 4, drive_link: gen4x4, drive_rate: 13GB/s")), 288);
    }

    #[test]
    fn no_gpu_reads_faster_than_its_link() {
        let it = estimate("drives: 64, per_gpu: 60GB/s");
        assert_eq!(it.gpus_fed, Some(0));
        assert!(it.conclusions[1].contains("Gen5 x16 link carries an estimated 57.61 GB/s"));
        assert!(size(&SizeRequest::default()).is_err());
    }
}
