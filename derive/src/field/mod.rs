//! `#[derive(Field)]`.

mod expand;
mod parse;

use proc_macro2::TokenStream;
use quote::quote;
use syn::DeriveInput;

use crate::errors::Errors;

pub(crate) fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let items = parse::storage(input, &mut errors).map(|storage| expand::field(input, &storage));
    quote!(#errors #items)
}
