//! Writes the `New…` struct and its `impl NewRow`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{DeriveInput, Ident};

use super::expand::{encoder, generated_at};
use super::parse::{Field, Model, Role};

pub(super) fn expand(model: &Model<'_>) -> TokenStream {
    let DeriveInput { vis, ident, .. } = model.input;
    let new = format_ident!("New{}", ident, span = generated_at(ident));
    let doc = format!("The values with which to insert a row of `{}`.", ident.unraw());
    let attributes = &model.insert;
    let fields = model.fields.iter().filter_map(declaration);
    let arms = model.fields.iter().enumerate().filter_map(|(position, field)| {
        let value = value(field)?;
        Some(quote!(#position => #value))
    });
    let masked = masked_debug(model, &new);
    let debug = masked.is_none().then(|| quote!(::core::fmt::Debug,));
    quote! {
        #masked

        #[doc = #doc]
        #[derive(#debug ::core::clone::Clone)]
        #[allow(dead_code, non_snake_case)]
        #(#[#attributes])*
        #vis struct #new {
            #(#fields,)*
        }

        #[automatically_derived]
        impl ::rapidash::NewRow for #new {
            type Model = #ident;

            #[inline]
            fn value(&self, field: usize) -> ::core::option::Option<::rapidash::Value<'_>> {
                match field {
                    #(#arms,)*
                    _ => ::core::option::Option::None,
                }
            }
        }
    }
}

/// `None` if the model has no secret, so that `Debug` can be derived.
fn masked_debug(model: &Model<'_>, new: &Ident) -> Option<TokenStream> {
    model.fields.iter().find(|field| field.secret)?;
    let shown = model.fields.iter().filter(|field| !field.secret && value(field).is_some());
    let fields = shown.map(|Field { ident, name, .. }| quote!(.field(#name, &self.#ident)));
    let name = new.to_string();
    Some(quote! {
        #[automatically_derived]
        impl ::core::fmt::Debug for #new {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_struct(#name)#(#fields)*.finish_non_exhaustive()
            }
        }
    })
}

fn declaration(field: &Field<'_>) -> Option<TokenStream> {
    let Field { ident, name, insert, .. } = field;
    let syn::Field { attrs, vis, ty, .. } = field.input;
    let mut docs: Vec<_> =
        attrs.iter().filter(|a| a.path().is_ident("doc")).map(|doc| quote!(#doc)).collect();
    if docs.is_empty() {
        let doc = format!(" The row's `{name}`.");
        docs.push(quote!(#[doc = #doc]));
    }
    let ty = match field.role {
        Role::Given => quote!(#ty),
        Role::Default => {
            docs.push(quote!(#[doc = ""] #[doc = " `None` takes the column's default."]));
            quote!(::core::option::Option<#ty>)
        }
        Role::Generated | Role::Version => return None,
    };
    Some(quote!(#(#docs)* #(#[#insert])* #vis #ident: #ty))
}

fn value(field: &Field<'_>) -> Option<TokenStream> {
    let (ident, to_value) = (field.ident, encoder(field));
    match field.role {
        Role::Given => Some(quote!(::core::option::Option::Some(#to_value(&self.#ident)))),
        Role::Default => Some(quote!(self.#ident.as_ref().map(#to_value))),
        Role::Version => Some(quote!(::core::option::Option::Some(::rapidash::Value::Int(1)))),
        Role::Generated => None,
    }
}
