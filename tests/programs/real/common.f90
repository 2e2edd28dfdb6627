! Each rank smooths a grid in a COMMON block, and trades its edge with the next.
program common_grid
  use mpi
  implicit none
  integer, parameter :: side = 2500
  double precision :: grid(side, side), edge(side), own, total
  common /field/ grid
  integer :: rank, ranks, column, row, sweep, error

  call mpi_init(error)
  call mpi_comm_rank(mpi_comm_world, rank, error)
  call mpi_comm_size(mpi_comm_world, ranks, error)
  do column = 1, side
    grid(:, column) = [(mod(row * 7 + column * 13 + rank, 101), row = 1, side)]
  end do
  do sweep = 1, 3
    call mpi_sendrecv(grid(:, side), side, mpi_double_precision, mod(rank + 1, ranks), 0, edge, side, &
                      mpi_double_precision, mpi_any_source, 0, mpi_comm_world, mpi_status_ignore, error)
    grid(:, 1) = edge
    do column = 2, side
      grid(:, column) = (grid(:, column) + grid(:, column - 1)) / 2
    end do
  end do
  own = sum(grid)
  call mpi_reduce(own, total, 1, mpi_double_precision, mpi_sum, 0, mpi_comm_world, error)
  if (rank == 0) print *, total
  call mpi_finalize(error)
end program
