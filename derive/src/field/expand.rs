//! Writes `impl Field`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{DeriveInput, Ident, Member, Type, parse_quote};

use super::parse::Storage;

/// The parts of the impl that depend on the storage. `read` takes a variable called `value`.
struct Parts {
    constants: TokenStream,
    write: TokenStream,
    read: TokenStream,
}

pub(super) fn field(input: &DeriveInput, storage: &Storage<'_>) -> TokenStream {
    let ident = &input.ident;
    let Parts { constants, write, read } = match storage {
        Storage::Newtype { member, ty } => newtype(member, ty),
        Storage::Labels { variants, labels } => labelled(&ident.to_string(), variants, labels),
        Storage::Numbers { variants, repr } => numbered(&ident.to_string(), variants, repr),
        Storage::Json => json(),
    };
    let mut generics = input.generics.clone();
    if !generics.params.is_empty() {
        let bounds = &mut generics.make_where_clause().predicates;
        bounds.push(parse_quote!(Self: ::core::marker::Send + ::core::marker::Sync + 'static));
        match storage {
            Storage::Newtype { ty, .. } => bounds.push(parse_quote!(#ty: ::rapidash::Field)),
            Storage::Json => {
                bounds.push(parse_quote!(Self: ::rapidash::__private::support::json::Document));
            }
            Storage::Labels { .. } | Storage::Numbers { .. } => {}
        }
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    quote! {
        #[automatically_derived]
        impl #parameters ::rapidash::Field for #ident #arguments #bounds {
            #constants

            #[inline]
            fn to_value(&self) -> ::rapidash::Value<'_> {
                #write
            }

            #[inline]
            fn from_value(value: &::rapidash::Value<'_>) -> ::rapidash::Result<Self> {
                #read
            }
        }

        #[automatically_derived]
        impl #parameters ::rapidash::Element for #ident #arguments #bounds {}
    }
}

fn newtype(member: &Member, ty: &Type) -> Parts {
    let inner = quote!(<#ty as ::rapidash::Field>);
    Parts {
        constants: quote! {
            const KIND: ::rapidash::Kind = #inner::KIND;
            const NULLABLE: bool = #inner::NULLABLE;
            const TO_TEXT: ::core::option::Option<
                fn(&::rapidash::Value<'_>) -> ::core::option::Option<::std::string::String>,
            > = #inner::TO_TEXT;
        },
        write: quote!(#inner::to_value(&self.#member)),
        read: quote!(#inner::from_value(value).map(|inner| Self { #member: inner })),
    }
}

fn labelled(name: &str, variants: &[&Ident], labels: &[String]) -> Parts {
    Parts {
        constants: quote!(const KIND: ::rapidash::Kind = ::rapidash::Kind::Enum(&[#(#labels),*]);),
        write: quote! {
            ::rapidash::Value::Text(::std::borrow::Cow::Borrowed(match self {
                #(Self::#variants {} => #labels,)*
            }))
        },
        read: quote! {
            match ::rapidash::__private::support::text(value)? {
                #(#labels => ::core::result::Result::Ok(Self::#variants {}),)*
                _ => ::core::result::Result::Err(
                    ::rapidash::__private::support::unknown_label(#name, &[#(#labels),*]),
                ),
            }
        },
    }
}

fn numbered(name: &str, variants: &[&Ident], repr: &Ident) -> Parts {
    let inner = quote!(<#repr as ::rapidash::Field>);
    Parts {
        constants: quote!(const KIND: ::rapidash::Kind = #inner::KIND;),
        // A match, since casting `*self` would need the enum to be `Copy`.
        write: quote! {
            #inner::to_value(match self { #(Self::#variants => &(Self::#variants as #repr),)* })
        },
        read: quote! {
            match ::rapidash::__private::support::integer(value)? {
                #(n if n == Self::#variants as i128 => ::core::result::Result::Ok(Self::#variants),)*
                n => ::core::result::Result::Err(::rapidash::__private::support::unknown_number(
                    #name, n, &[#(Self::#variants as i128),*],
                )),
            }
        },
    }
}

fn json() -> Parts {
    Parts {
        constants: quote!(
            const KIND: ::rapidash::Kind = ::rapidash::Kind::Json;
        ),
        write: quote!(::rapidash::__private::support::json::write(self)),
        read: quote!(::rapidash::__private::support::json::read(value)),
    }
}
