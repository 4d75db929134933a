//! Writes `impl Model` and the column constants.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::Type;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use super::parse::{Field, Model, Role};
use super::validate::Index;

pub(super) fn model(model: &Model<'_>, indexes: &[Index]) -> TokenStream {
    let ident = &model.input.ident;
    let key: Vec<_> = indexes[0].fields.iter().map(|&position| &model.fields[position]).collect();
    let key_types: Vec<_> = key.iter().map(|field| &field.input.ty).collect();
    let key_type = match key_types[..] {
        [ty] => quote!(#ty),
        _ => quote!((#(#key_types),*)),
    };
    let definition = definition(model, indexes);
    let positions: Vec<_> = (0..model.fields.len()).collect();
    let idents: Vec<_> = model.fields.iter().map(|field| field.ident).collect();
    let types: Vec<_> = model.fields.iter().map(|field| &field.input.ty).collect();
    let constants = model.fields.iter().enumerate().map(constant);
    let checks = type_checks(model, &key);
    quote! {
        #[automatically_derived]
        impl ::rapidash::Model for #ident {
            type Key = #key_type;

            const DEF: &'static ::rapidash::__private::ModelDef = &#definition;

            #[inline]
            fn value(&self, field: usize) -> ::rapidash::Value<'_> {
                match field {
                    #(#positions => <#types as ::rapidash::Field>::to_value(&self.#idents),)*
                    _ => ::rapidash::Value::Null,
                }
            }

            #[inline]
            fn from_values(row: &[::rapidash::Value<'_>]) -> ::rapidash::Result<Self> {
                // Not `Self::DEF`, which would be the column constant of a field called `def`.
                let def = <Self as ::rapidash::Model>::DEF;
                ::core::result::Result::Ok(Self {
                    #(#idents: ::rapidash::__private::decode::<#types>(row, #positions, def)?,)*
                })
            }
        }

        #[allow(dead_code)]
        impl #ident {
            #(#constants)*
        }

        #checks
    }
}

fn definition(model: &Model<'_>, indexes: &[Index]) -> TokenStream {
    let name = model.input.ident.unraw().to_string();
    let table = &model.table;
    let schema = match &model.schema {
        Some(schema) => quote!(::core::option::Option::Some(#schema)),
        None => quote!(::core::option::Option::None),
    };
    let fields = model.fields.iter().map(|Field { input, name, column, role, secret, .. }| {
        let ty = &input.ty;
        let type_name = spelling(ty);
        let role = match role {
            Role::Given => quote!(Given),
            Role::Default => quote!(Default),
            Role::Generated => quote!(Generated),
            Role::Version => quote!(Version),
        };
        quote!(::rapidash::__private::FieldDef {
            name: #name,
            column: #column,
            type_name: #type_name,
            ty: ::rapidash::FieldType::of::<#ty>(),
            role: ::rapidash::__private::Role::#role,
            secret: #secret,
        })
    });
    let indexes = indexes.iter().map(|Index { fields, unique }| {
        quote!(::rapidash::__private::IndexDef { fields: &[#(#fields),*], unique: #unique })
    });
    quote!(::rapidash::__private::ModelDef {
        name: #name,
        schema: #schema,
        table: #table,
        fields: &[#(#fields),*],
        indexes: &[#(#indexes),*],
    })
}

fn constant((position, field): (usize, &Field<'_>)) -> TokenStream {
    let syn::Field { vis, ty, .. } = field.input;
    let name = format_ident!("{}", field.name.to_uppercase(), span = generated_at(field.ident));
    let doc = format!("The column of the `{}` field.", field.name);
    quote! {
        #[doc = #doc]
        #vis const #name: ::rapidash::Column<Self, #ty> = ::rapidash::Column::new(#position);
    }
}

/// Constant assertions see through aliases and newtypes, which a macro cannot.
fn type_checks(model: &Model<'_>, key: &[&Field<'_>]) -> TokenStream {
    let mut checks = TokenStream::new();
    for field in key {
        let ty = &field.input.ty;
        let message = format!("`{}` is in the primary key, so remove its `Option`", field.name);
        checks.extend(quote_spanned! {generated_at(ty)=>
            const _: () = ::core::assert!(!<#ty as ::rapidash::Field>::NULLABLE, #message);
        });
    }
    for field in model.fields.iter().filter(|field| field.role == Role::Version) {
        let ty = &field.input.ty;
        let message =
            format!("`{}` is a `version`, so make it an integer with no `Option`", field.name);
        checks.extend(quote_spanned! {generated_at(ty)=>
            const _: () = ::core::assert!(::rapidash::__private::support::is_counter::<#ty>(), #message);
        });
    }
    checks
}

/// Points errors at the user's tokens, while lints still see generated code.
pub(super) fn generated_at(tokens: &impl Spanned) -> Span {
    Span::call_site().located_at(tokens.span())
}

/// The type as a person writes it, without the spaces that printing tokens may add.
fn spelling(ty: &Type) -> String {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut text = String::new();
    for piece in ty.to_token_stream().to_string().split_whitespace() {
        if text.ends_with([',', ';']) || (text.ends_with(is_word) && piece.starts_with(is_word)) {
            text.push(' ');
        }
        text.push_str(piece);
    }
    text
}
