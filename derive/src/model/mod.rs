//! `#[derive(Rapidash)]`.

mod expand;
mod insert;
mod parse;
mod validate;

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use crate::errors::Errors;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    // A struct with mistakes is still expanded: its field types get checked in the same
    // compilation, and the code that uses it raises no errors of its own.
    let items = parse::model(input, &mut errors).map(|model| {
        let indexes = validate::model(&model, &mut errors);
        let mut items = expand::model(&model, &indexes);
        items.extend(insert::expand(&model));
        items
    });
    quote!(#errors #items)
}
