# Keeps $ARGV[0] blocks of 1 MiB on the heap, and checks and rewrites them until /tmp/stop appears.
use strict;
use warnings;
$| = 1;

# Each page differs from every other, and from what it held in earlier rounds.
sub block {
    my ($number, $round) = @_;
    return join "", map { pack("N4", $number, $round, $_, 0xfa12) x 256 } 0 .. 255;
}

my @rounds = (0) x $ARGV[0];
my @blocks = map { "" } @rounds;
$blocks[$_] .= block($_, 0) for 0 .. $#blocks;
print "filled\n";

sub check {
    my ($number) = @_;
    $blocks[$number] eq block($number, $rounds[$number]) or die "block $number is wrong\n";
}

for (my $step = 0; !-e "/tmp/stop"; ++$step) {
    my $number = $step % @blocks;
    check($number);
    substr($blocks[$number], 0, 1 << 20, block($number, ++$rounds[$number]));
    print "rewrote $number\n";
    sleep 2;
}
check($_) for 0 .. $#blocks;
print "all blocks are right\n";
