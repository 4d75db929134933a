//! A part of the suite again, with the lease, timeout, breaker and verifier that users get.

use crate::support::*;

macro_rules! with_defaults {
    ($($module:ident::$test:ident,)*) => {$(
        matrix!(databases: $test);

        async fn $test<DB: TestDb>(world: World<DB>) {
            crate::$module::$test(World { has_defaults: true, ..world }).await;
        }
    )*};
}

with_defaults! {
    cascades::deletes_cascade_or_set_null,
    cascades::updates_cascade,
    races::a_hot_row_loses_no_update_and_is_never_stale,
    writes::a_primary_key_can_change,
    writes::unindexed_filters_and_upserts_leave_nothing_stale,
}
