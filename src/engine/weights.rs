//! A learned model as named tensors: what is evaluated, hashed and stored.

use std::collections::{BTreeMap, HashMap};

use bytemuck::Pod;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::Xxh3;

use super::wire;
use crate::{Error, Result};

/// A number type that tensors can hold.
pub trait Element: Pod {
    #[doc(hidden)]
    const DTYPE: Dtype;
}

macro_rules! elements {
    ($($number:ty => $dtype:ident),*) => {
        $(impl Element for $number { const DTYPE: Dtype = Dtype::$dtype; })*
    };
}
elements!(u8 => U8, u32 => U32, i32 => I32, f32 => F32, f64 => F64);

#[derive(Debug, Clone, PartialEq)]
struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// Named tensors, and labels that say in text what they mean.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Weights {
    tensors: BTreeMap<String, Tensor>,
    labels: BTreeMap<String, String>,
}

impl Weights {
    /// Adds or replaces a tensor. `values` are in row-major order.
    ///
    /// # Panics
    /// If `values` do not fill `shape`.
    pub fn with<T: Element>(mut self, name: &str, shape: &[usize], values: &[T]) -> Self {
        assert_eq!(shape.iter().product::<usize>(), values.len(), "the shape of {name}");
        let bytes = bytemuck::cast_slice(values).to_vec();
        self.tensors.insert(name.to_owned(), Tensor { dtype: T::DTYPE, shape: shape.to_vec(), bytes });
        self
    }

    /// Adds or replaces a label, as JSON. A file holds the labels as its metadata, and the digest leaves them out.
    ///
    /// # Panics
    /// If `value` has a map whose keys JSON cannot hold.
    pub fn with_label(mut self, name: &str, value: &impl Serialize) -> Self {
        self.labels.insert(name.to_owned(), serde_json::to_string(value).expect("a label has a form in JSON"));
        self
    }

    /// What [`with_label`](Self::with_label) was given, if the model has that label.
    pub fn described<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.label(name).map(serde_json::from_str).transpose();
        parsed.map_err(|cause| Error::Input(format!("the policy's `{name}` is damaged: {cause}")))
    }

    /// A label's text, if the model has that label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    /// The tensors' names.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    /// A tensor's shape, if the model has that tensor.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|tensor| &tensor.shape[..])
    }

    /// A tensor's values in row-major order.
    pub fn values<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        let tensor = self.tensors.get(name).filter(|tensor| tensor.dtype == T::DTYPE);
        let tensor = tensor.ok_or_else(|| Error::Input(format!("the policy has no {} tensor `{name}`", T::DTYPE)))?;
        Ok(wire::records(&tensor.bytes).collect())
    }

    /// The size of all values.
    pub(crate) fn bytes(&self) -> usize {
        self.tensors.values().map(|tensor| tensor.bytes.len()).sum()
    }

    /// Leaves out every tensor but `name`.
    pub(crate) fn only(mut self, name: &str) -> Self {
        self.tensors.retain(|other, _| other == name);
        self
    }

    /// A 128-bit hash of all names and values, in hexadecimal. It leaves out tensors whose names begin with
    /// `training.`, which are no part of how the model acts.
    pub fn digest(&self) -> String {
        let mut hash = Xxh3::new();
        for (name, tensor) in self.tensors.iter().filter(|(name, _)| !name.starts_with("training.")) {
            hash.update(name.as_bytes());
            hash.update(&tensor.bytes);
        }
        format!("{:032x}", hash.digest128())
    }

    pub(crate) fn to_safetensors(&self, metadata: HashMap<String, String>) -> Vec<u8> {
        let views = self.tensors.iter().map(|(name, tensor)| {
            let view = TensorView::new(tensor.dtype, tensor.shape.clone(), &tensor.bytes);
            (name, view.expect("`with` checks shapes"))
        });
        let file = safetensors::serialize(views, Some(self.labels.clone().into_iter().chain(metadata).collect()));
        with_sorted_metadata(file.expect("names and shapes make a small header"))
    }

    pub(crate) fn from_safetensors(bytes: &[u8]) -> Result<(Self, HashMap<String, String>)> {
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(Error::input)?;
        let file = SafeTensors::deserialize(bytes).map_err(Error::input)?;
        let tensors = file.iter().map(|(name, view)| {
            (name.to_owned(), Tensor { dtype: view.dtype(), shape: view.shape().to_vec(), bytes: view.data().to_vec() })
        });
        let metadata = header.metadata().clone().unwrap_or_default();
        Ok((Self { tensors: tensors.collect(), labels: metadata.clone().into_iter().collect() }, metadata))
    }
}

/// The library writes the metadata in the order of a hash map, which differs from one process to the next.
fn with_sorted_metadata(mut file: Vec<u8>) -> Vec<u8> {
    let (length, rest) = file.split_first_chunk_mut().expect("a file begins with its header's length");
    let text = &mut rest[..u64::from_le_bytes(*length) as usize];
    let mut header: serde_json::Value = serde_json::from_slice(text).expect("the library writes JSON");
    header.get_mut("__metadata__").into_iter().for_each(serde_json::Value::sort_all_objects);
    // It is as long as before, so the spaces that pad it stay.
    serde_json::to_writer(text, &header).expect("the same entries take the same room");
    file
}
