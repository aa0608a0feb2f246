//! Made-up photographs, held once. An image is a few slices of them, so sending one encodes nothing.
//!
//! A JPEG with restart markers is a row of segments that do not depend on each other. Each scene is
//! encoded in several takes, which differ in their grain, and an image has each of its segments
//! from any take.

mod scene;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jpeg_encoder::{ColorType, Encoder, EncodingError, SamplingFactor};

use crate::album::scene::Scene;
use crate::random::{Random, scramble};

/// As a camera's.
const QUALITY: u8 = 85;
/// A smaller image has too few segments to tell all images apart.
pub const SMALLEST_SIDE: u16 = 32;
/// An image has up to about this many segments, and no fewer than a quarter of it.
const SEGMENTS: usize = 64;
const MOST_SCENES: usize = 4;
/// Larger images get fewer scenes, so that making them all stays quick.
const PIXELS_OF_ALL_SCENES: usize = 4 << 20;
/// From this size, colour has half the resolution, as in a camera's files.
const LEAST_SUBSAMPLED_SIDE: u16 = 128;

const MARK: u8 = 0xFF;
const RESTARTS: std::ops::RangeInclusive<u8> = 0xD0..=0xD7;
const START_OF_SCAN: u8 = 0xDA;

/// A JPEG's segments, each in base64. The first has the file's head, and the last its end.
type Take = Vec<String>;

#[derive(Debug)]
pub struct Album {
    /// Each has 2 to the power of `bits_a_segment` takes.
    scenes: Vec<Vec<Take>>,
    bits_a_segment: u32,
}

impl Album {
    /// Neither side may be under `SMALLEST_SIDE`.
    pub fn new(width: u16, height: u16, seed: u64) -> Result<Self, EncodingError> {
        let (sampling, block_side) = match width.min(height) {
            LEAST_SUBSAMPLED_SIDE.. => (SamplingFactor::R_4_2_0, 16),
            _ => (SamplingFactor::R_4_4_4, 8),
        };
        let blocks_along = |side: u16| usize::from(side.div_ceil(block_side));
        let blocks = blocks_along(width) * blocks_along(height);
        let blocks_a_segment = (blocks / SEGMENTS).max(1);
        let segments = blocks.div_ceil(blocks_a_segment);
        // Enough takes that each 64-bit key has an image of its own.
        let bits_a_segment = u64::BITS.div_ceil(segments as u32);

        let encode = |pixels: Vec<u8>| {
            let mut jpeg = Vec::new();
            let mut encoder = Encoder::new(&mut jpeg, QUALITY);
            encoder.set_sampling_factor(sampling);
            encoder.set_restart_interval(blocks_a_segment as u16);
            encoder.encode(&pixels, width, height, ColorType::Rgb)?;
            Ok(segments_of(&jpeg))
        };
        let mut random = Random(seed);
        let takes_of_another_scene = |_| {
            let scene = Scene::new(width.into(), height.into(), &mut random);
            let takes = 0..1 << bits_a_segment;
            takes
                .map(|take| encode(scene.take(take, &mut random)))
                .collect()
        };
        let pixels = usize::from(width) * usize::from(height);
        let scenes = 0..(PIXELS_OF_ALL_SCENES / pixels).clamp(1, MOST_SCENES);
        Ok(Self {
            scenes: scenes
                .map(takes_of_another_scene)
                .collect::<Result<_, EncodingError>>()?,
            bits_a_segment,
        })
    }

    /// The base64 of the image with this key, whose digits choose each segment's take.
    fn slices(&self, key: u64) -> impl Iterator<Item = &str> {
        let takes = &self.scenes[Random(key).below(self.scenes.len())];
        (0..takes[0].len()).map(move |segment| {
            let digits = key.rotate_right(segment as u32 * self.bits_a_segment);
            takes[digits as usize % takes.len()][segment].as_str()
        })
    }
}

/// Cuts a JPEG before each restart marker.
///
/// Pieces of base64 can be joined only if each holds a multiple of three bytes. JPEG allows any
/// number of 0xFF before a marker, so those fill a segment up.
fn segments_of(jpeg: &[u8]) -> Take {
    let scan_start = scan_start(jpeg);
    let is_restart = |&at: &usize| at >= scan_start && RESTARTS.contains(&jpeg[at + 1]);
    let mut segments = Vec::new();
    let mut start = 0;
    for end in memchr::memchr_iter(MARK, jpeg).filter(is_restart) {
        let mut segment = jpeg[start..end].to_vec();
        segment.resize(segment.len().next_multiple_of(3), MARK);
        segments.push(BASE64.encode(segment));
        start = end;
    }
    segments.push(BASE64.encode(&jpeg[start..]));
    segments
}

/// Where the head ends. Each of its parts is a marker, then a length that counts itself.
fn scan_start(jpeg: &[u8]) -> usize {
    const MARKER_BYTES: usize = 2;
    let mut at = MARKER_BYTES;
    loop {
        let marker = jpeg[at + 1];
        at += MARKER_BYTES + usize::from(u16::from_be_bytes([jpeg[at + 2], jpeg[at + 3]]));
        if marker == START_OF_SCAN {
            return at;
        }
    }
}

/// An image in a request's body.
#[derive(Clone, Debug)]
pub struct Image {
    pub album: Arc<Album>,
    pub key: u64,
    /// Whether each conversation has other pixels.
    pub varies: bool,
}

impl Image {
    /// Its base64 in the conversation of that number.
    pub fn slices(&self, conversation: u64) -> impl Iterator<Item = &str> {
        let salt = if self.varies { conversation } else { 0 };
        self.album.slices(self.key ^ scramble(salt))
    }
}
