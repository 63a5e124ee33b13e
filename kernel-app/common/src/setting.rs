//! The conditions of a result that the programs write and `report` or `compare` act on.

macro_rules! settings {
    ($($variant:ident $name:literal)*) => {
        /// A key of a result's `conditions`. A result may also have others, which are only shown.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(missing_docs, reason = "the names say it")]
        pub enum Setting {
            $($variant),*
        }

        impl Setting {
            /// The key as it is stored.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }
        }
    };
}

settings! {
    Accelerator "accelerator"
    Clock "clock"
    Connection "connection"
    CqModeration "cq_moderation"
    Device "device"
    Directions "directions"
    End "end"
    EthernetMtu "ethernet_mtu"
    Events "events"
    Flags "flags"
    GidIndex "gid_index"
    GidIndex2 "gid_index2"
    Group "group"
    IdlePolicy "idle_policy"
    IpVersion "ip_version"
    LinkType "link_type"
    Lost "lost"
    Machine "machine"
    MaxInline "max_inline"
    Mtu "mtu"
    OutstandingReads "outstanding_reads"
    Peer "peer"
    PostList "post_list"
    Qos "qos"
    Qps "qps"
    RdmaCm "rdma_cm"
    RecvPostList "recv_post_list"
    RelaxedOrdering "pcie_relax_order"
    RxDepth "rx_depth"
    System "system"
    Title "title"
    TxDepth "tx_depth"
    Vfio "vfio"
    Vlan "vlan"
}
